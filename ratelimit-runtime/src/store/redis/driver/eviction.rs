//! Warns of a server that may delete our keys to make room, which would reset limits unseen.

use std::sync::Once;

use redis::{Cmd, FromRedisValue, Value};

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

/// Whether the reply to [`question`] says that only a plain `INFO` can tell, as on Redis Cloud.
pub(super) fn is_barred(reply: &Value) -> bool {
    *reply == Value::Int(0)
}

/// The key only takes the script to a server.
pub(super) fn question(key: String) -> Cmd {
    eval(POLICY, &[key])
}

/// Every key of ours expires, so the `volatile` policies evict them as the `allkeys` ones do.
pub(super) fn warn_if_evicting(reply: &Value, node: &str, once: &Once) {
    let info = String::from_redis_value_ref(reply).unwrap_or_default();
    let field = |name| {
        info.split_whitespace()
            .find_map(|word| word.strip_prefix(name))
    };
    let policy = field("maxmemory_policy:").unwrap_or_default().to_owned();
    let evicts = policy.starts_with("volatile") || policy.starts_with("allkeys");
    if !evicts || field("maxmemory:") == Some("0") {
        return;
    }
    once.call_once(|| {
        let node = node.to_owned();
        telemetry::defer(move || {
            const WARNING: &str = "when its memory is full, Redis may evict the keys of rate \
                                   limits, which resets them: set maxmemory-policy to noeviction";
            tracing::warn!(%node, %policy, "{WARNING}");
        });
    });
}
