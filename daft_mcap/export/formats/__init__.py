"""The output formats, a module each: a `FileFormat`, and a public function that gives it to `write_resumably`."""
