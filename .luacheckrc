-- What Redis gives a script.
std = "lua51"
read_globals = { "ARGV", "KEYS", "redis", "struct" }
max_line_length = 102
