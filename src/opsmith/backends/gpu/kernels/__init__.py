"""The GPU kernels. Each is one program of a launch on a one-dimensional grid."""
