"""What every layer shares: dtypes, tensor descriptions, the formula language, errors."""
