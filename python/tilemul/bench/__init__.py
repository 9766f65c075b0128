"""The benchmark behind `tilemul bench`. Its modules are not part of the public interface."""
