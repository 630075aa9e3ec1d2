//! Warns of a server that may delete our keys to make room, which would reset limits unseen.

use std::sync::Once;

use redis::{Cmd, FromRedisValue, Value};

use super::topology::eval;
use crate::telemetry;

/// Returns the policy if memory is bounded. Asking from a script gets through a proxy, which might
/// hang up on `INFO`. Where it can, it first checks that it may, to leave no entry in `ACL LOG`.
const POLICY: &str = "\
if redis.acl_check_cmd and not redis.acl_check_cmd('INFO', 'memory') then return false end
local info = redis.pcall('INFO', 'memory')
if type(info) ~= 'string' or info:find('\\nmaxmemory:0%s') then return false end
return info:match('maxmemory_policy:([%w-]+)') or false";

/// The key only takes the script to a server.
pub(super) fn question(key: String) -> Cmd {
    eval(POLICY, &[key])
}

/// Every key of ours expires, so the `volatile` policies evict them as the `allkeys` ones do.
pub(super) fn warn_if_evicting(reply: &Value, node: &str, once: &Once) {
    let Ok(policy) = String::from_redis_value_ref(reply) else {
        return;
    };
    if !policy.starts_with("volatile") && !policy.starts_with("allkeys") {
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
