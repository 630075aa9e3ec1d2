-- What Redis gives a script.
std = "lua51"
read_globals = { "ARGV", "KEYS", "redis", "struct" }
max_line_length = 102

-- Each control script is keys.lua followed by one of the others.
files["lua/control/keys.lua"] = { unused = false }
for _, script in ipairs({ "callers", "sync", "announce", "restore", "change", "read", "plans", "alerts" }) do
  files["lua/control/" .. script .. ".lua"] = { ignore = { "241/callers" }, read_globals = {
    "LOG", "OVERRIDES", "PROCESSES", "REVISIONS", "NEWS", "COUNTS", "QUOTAS", "MET", "SUBJECTS",
    "REPORTS", "CALLERS", "RESETS", "OWING", "RESTORER", "SECOND", "LIVE", "HISTORY", "LONGEST",
    "MAX_LOG", "MAX_RESETS", "call", "now", "whole", "latest_revision", "since", "expiry", "add",
    "remove", "keep_last", "is_kind", "news", "stamp_news", "save_news", "callers",
    "LASTING", "with_identity", "PLANS", "PLAN_USES", "ALERTS", "CONTROL_KEYS", "add_lasting",
    "log_change",
  } }
end
