-- What Redis gives a script.
std = "lua51"
read_globals = { "ARGV", "KEYS", "redis", "struct" }
max_line_length = 102

-- Each control script is keys.lua followed by one of the others.
files["lua/control/keys.lua"] = { unused = false }
for _, script in ipairs({ "sync", "change", "read" }) do
  files["lua/control/" .. script .. ".lua"] = { read_globals = {
    "LOG", "OVERRIDES", "PROCESSES", "REVISIONS", "CENSUS", "COUNTS", "QUOTAS", "MET", "SUBJECTS",
    "REPORTS", "SECOND", "LIVE", "call", "now", "whole", "latest_revision", "since", "expiry", "add",
    "remove", "keep_last",
  } }
end
