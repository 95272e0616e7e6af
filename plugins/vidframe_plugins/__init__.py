"""The built-in plugins. They reach the core through entry points, as any others do."""
