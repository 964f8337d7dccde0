site_name: gridscope
theme: readthedocs

nav:
  - Start:
      - index.md
      - concepts.md
      - api.md
      - cli.md
  - Worlds:
      - overcooked.md
      - foraging.md
      - warehouse.md
      - pathfinding.md
      - search-rescue.md
      - arc.md
  - From an env to a result:
      - study.md
      - training.md
      - policies.md
      - files.md
      - web.md
      - rendering.md
  - Other libraries:
      - adapters.md
      - migrating.md
  - Speed:
      - native.md
      - performance.md
  - Write a world:
      - tutorial.md
      - scopes.md
      - objects.md
      - parts.md
      - rules.md
      - testing.md
  - Look up:
      - reference.md
      - architecture.md

validation:
  omitted_files: warn
  links:
    # Pages also link to source files outside the site. tests/across/test_docs.py checks every link.
    not_found: info
    anchors: warn

plugins:
  - search
  - mkdocstrings:
      handlers:
        python:
          options:
            docstring_options:
              warn_missing_types: false
            filters: ["!^_"]
            heading_level: 3
            members_order: alphabetical
            show_bases: false
            show_root_toc_entry: false
            show_source: false
