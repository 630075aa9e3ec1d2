//! A worker built with the `metrics` feature, and with the usual recorder installed.

use std::env;

use anyhow::{Context, Result};
use metrics_exporter_prometheus::PrometheusBuilder;

fn main() -> Result<()> {
    let job = env::args().nth(2).context("usage: metered --job JSON")?;
    PrometheusBuilder::new().install_recorder()?;
    ratelimit_bench::worker::work(&job)
}
