//! Warns of a server that may delete our keys to make room, which would reset limits unseen.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};

use redis::{Cmd, FromRedisValue, Value};

use super::connect::Connection;
use super::topology::eval;
use crate::telemetry;

/// Returns what `INFO` says of memory, or 0 if scripts may not ask. Asking from a script gets through
/// a proxy, which might hang up on `INFO`. Where it can, it first checks that this user may, to leave
/// no entry in `ACL LOG`.
const POLICY: &str = "\
local knows, may = pcall(function() return redis.acl_check_cmd('INFO', 'memory') end)
if knows and not may then return false end
local info = redis.pcall('INFO', 'memory')
if type(info) == 'string' then
  return (info:match('maxmemory:%d+') or '') .. ' ' .. (info:match('maxmemory_policy:%S+') or '')
end
return not (info.err or ''):find('run this command') and 0";

/// The key only takes the script to a server.
pub(super) fn question(key: String) -> Cmd {
    eval(POLICY, &[key])
}

#[derive(Default)]
pub(super) struct Eviction {
    has_warned: AtomicBool,
    /// A server that hangs up on `INFO` must not be asked on every connection.
    has_sent_info: AtomicBool,
}

impl Eviction {
    /// Reads the reply to [`question`]. False if only a plain `INFO` can tell, as on Redis Cloud.
    pub fn read(&self, reply: &Value, node: &Arc<str>) -> bool {
        let info = String::from_redis_value_ref(reply).unwrap_or_default();
        let field = |name| (info.split_whitespace()).find_map(|word| word.strip_prefix(name));
        let policy = field("maxmemory_policy:").unwrap_or_default().to_owned();
        // Every key of ours expires, so the `volatile` policies evict them as the `allkeys` ones do.
        if (policy.starts_with("volatile") || policy.starts_with("allkeys"))
            && field("maxmemory:") != Some("0")
            && !self.has_warned.swap(true, Ordering::Relaxed)
        {
            const WARNING: &str = "when its memory is full, Redis may evict the keys of rate \
                                   limits, which resets them: set maxmemory-policy to noeviction";
            let node = Arc::clone(node);
            telemetry::defer(move || tracing::warn!(%node, %policy, "{WARNING}"));
        }
        *reply != Value::Int(0)
    }

    pub async fn ask_plainly(&self, connection: &mut Connection, node: &Arc<str>) {
        if !self.has_sent_info.swap(true, Ordering::Relaxed)
            && let Ok(info) = connection.query(redis::cmd("INFO").arg("memory")).await
        {
            self.read(&info, node);
        }
    }
}
