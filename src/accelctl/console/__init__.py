"""The web console. docs/console.md lists its routes and guards."""
