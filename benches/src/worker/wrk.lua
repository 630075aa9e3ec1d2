-- Ends wrk's output with one line of JSON: requests, errors, and three times in microseconds.
-- luacheck: globals done
function done(summary, latency)
  local errors = 0
  for _, count in pairs(summary.errors) do
    errors = errors + count
  end
  print(string.format('[%d, %d, %d, %d, %d]',
    summary.requests, errors, summary.duration, latency:percentile(50), latency:percentile(99)))
end
