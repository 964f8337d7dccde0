"""`python -m gridscope` is the command `gridscope`."""

from gridscope.cli import main

if __name__ == "__main__":
    main()
