"""What a prediction gives, and how it is drawn and handed to other libraries."""
