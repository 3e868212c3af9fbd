"""The recorder that export still uses."""
