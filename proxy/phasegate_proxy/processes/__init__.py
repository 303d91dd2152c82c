"""The supervisor, its workers, and the ways in which orders and configuration reach them."""
