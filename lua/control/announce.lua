-- Tells the fleet of resets and resumes.
--
-- ARGV   the announcements, one to a line; at most MAX_RESETS of them.

local members = {}
for line in string.gmatch(ARGV[1], '[^\n]+') do
  members[#members + 1] = whole(stamp_news())
  members[#members + 1] = line
end
add(RESETS, HISTORY, unpack(members))
keep_last(RESETS, MAX_RESETS)
save_news()
return ''
