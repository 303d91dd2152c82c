"""Instructions for each request, counted by callgrind with the sockets left out."""
