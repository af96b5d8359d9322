"""The command layer: parse options, call one library function, print."""
