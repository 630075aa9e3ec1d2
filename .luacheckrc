-- What Redis gives a script.
std = "lua51"
read_globals = { "ARGV", "KEYS", "redis", "struct" }
max_line_length = 102

-- The batch script's files follow formats.lua.
files["lua/formats.lua"] = { unused = false }
for _, part in ipairs({ "batch", "operation", "window", "sliding", "slots" }) do
  files["lua/" .. part .. ".lua"] = { read_globals = {
    "import", "RECORD", "RECORD_SIZE", "ANSWER", "WINDOW_TAG", "WINDOW", "WINDOW_SIZE", "HEADER_TAG",
    "HEADER", "HEADER_SIZE", "SLICE", "SLICE_SIZE",
  } }
end

-- Each control script is keys.lua and board.lua, followed by one of the others.
files["lua/control/keys.lua"] = { unused = false }
files["lua/control/board.lua"] = { unused = false, read_globals = {
  "LOG", "OVERRIDES", "NEWS", "PLANS", "HISTORY", "LONGEST", "MAX_LOG", "NEWS_WORDS", "call", "now",
} }
for _, script in ipairs({ "heartbeat", "callers", "sync", "announce", "restore", "change", "read", "plans", "alerts" }) do
  files["lua/control/" .. script .. ".lua"] = { ignore = { "241/callers" }, read_globals = {
    "LOG", "OVERRIDES", "PROCESSES", "REVISIONS", "NEWS", "COUNTS", "QUOTAS", "MET", "SUBJECTS",
    "REPORTS", "CALLERS", "RESETS", "OWING", "RESTORER", "SECOND", "LIVE", "HISTORY", "LONGEST",
    "MAX_LOG", "MAX_RESETS", "call", "now", "whole", "latest_revision", "since", "expiry", "add",
    "remove", "keep_last", "is_kind", "news", "stamp_news", "save_news", "callers",
    "LASTING", "with_identity", "PLANS", "PLAN_USES", "ALERTS", "CONTROL_KEYS", "add_lasting",
    "log_change", "NEWS_WORDS", "PULSE",
  } }
end
