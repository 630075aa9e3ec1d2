# A server that may be behind a proxy says which proxies it trusts. `none` is what unset used to mean.
perl -pi -e 's/^(    tracing_subscriber::fmt\(\)\.init\(\);)$/$1\n    ratelimit_runtime::configure(ratelimit_runtime::Config::from_env().trusted_proxies("none"))?;/' examples/axum_api.rs
