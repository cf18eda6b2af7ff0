"""What opbake takes from, and does to, the machine that it runs on."""
