"""One run: from inputs and settings to one published store. Begin reading at `driver`."""
