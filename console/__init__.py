"""The console: a page that edits and teaches a site while it runs."""
