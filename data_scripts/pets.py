"""Download, verify and unpack the Oxford-IIIT Pet set (Parkhi et al., CC BY-SA 4.0): 37 breeds, 0.8 GB."""

from fgvc_nb.cli import main

if __name__ == "__main__":
    main(["download", "pets"])
