"""Where values lie in each kind of content, so that an edit leaves the content well formed."""
