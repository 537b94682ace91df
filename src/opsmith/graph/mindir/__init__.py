"""MindIR, the format in which MindSpore exports a graph."""
