"""The compiler of log-density graphs: the only user of private APIs of other libraries."""
