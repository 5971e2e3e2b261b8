"""What a run would cost, whether it could pass, and what a budget can buy."""
