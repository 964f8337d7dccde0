"""Compile a JAX function of small arrays to machine code. It knows nothing of envs.

A function passes through the modules in this order:

1. `graph` traces it, inlines its calls, and drops what is repeated or unused.
2. `frame` walks that graph and decides where each array lives. The `rules` turn each
   primitive into loops over `values`, written as LLVM's text by `code` and `scalars`.
3. `kernel` wraps the result in a loop over a batch, and `machine` has LLVM compile it.
"""
