"""Download, verify and unpack Stanford Dogs (Khosla et al.): 120 breeds, 0.8 GB."""

from fgvc_nb.cli import main

if __name__ == "__main__":
    main(["download", "dogs"])
