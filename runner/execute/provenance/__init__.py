"""What ran: the imported code, its commits, and the machine."""
