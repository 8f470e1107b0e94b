"""What is made to be looked at: attention pictures, curves and pages."""
