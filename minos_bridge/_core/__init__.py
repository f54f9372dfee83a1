"""What the Minos and the upstream types both need. Nothing here is public."""
