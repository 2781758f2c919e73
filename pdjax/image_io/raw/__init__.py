"""Camera raw files: LibRaw decodes the samples, and their description takes the form of DNG."""
