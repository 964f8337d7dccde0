// h("tag.class#id", {properties}, ...children). Text is only ever added as text, never as markup.
export function h(selector, ...rest) {
  const [head, id] = selector.split("#");
  const [tag, ...classes] = head.split(".");
  const element = document.createElement(tag);
  element.classList.add(...classes);
  if (id) element.id = id;
  if (rest[0]?.constructor === Object) Object.assign(element, rest.shift());
  element.append(...rest.filter(Boolean));
  return element;
}
