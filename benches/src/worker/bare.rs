//! The limiter that people write by hand: one command for each call, through the `redis` crate.

use anyhow::{Context, Result};
use redis::aio::{ConnectionLike, MultiplexedConnection};
use redis::cluster::ClusterClient;
use redis::io::tcp::TcpSettings;
use redis::{AsyncConnectionConfig, Client, Cmd, IntoConnectionInfo, Script, Value};

use super::stage::{Decide, Stage, leak};
use crate::job::{Command, Limit, Load, Tally};

/// Room for every caller's command, so that none waits to be written.
pub const PIPELINE_BUFFER: usize = 8192;

pub fn multiplexed(stage: &Stage, command: Command) -> Result<Tally> {
    from_tasks(stage, command, connect(stage)?)
}

/// A script takes a slot, and a command frees it.
pub fn semaphore(stage: &Stage) -> Result<Tally> {
    let mut connection = connect(stage)?;
    let script = Script::new(include_str!("semaphore.lua"));
    stage.tokio.block_on(script.load_async(&mut connection))?;
    stage.tasks(Semaphore {
        script: leak(script),
        keys: leak(keys(stage.load)),
        limit: stage.load.limit,
        connection,
    })
}

#[derive(Clone)]
struct Semaphore {
    script: &'static Script,
    keys: &'static [String],
    limit: Limit,
    connection: MultiplexedConnection,
}

impl Decide for Semaphore {
    async fn decide(&mut self, key: u64) -> Result<bool> {
        let (key, holder) = (&self.keys[key as usize], fastrand::u64(..));
        let (slots, life) = (self.limit.permits, self.limit.seconds * 1000);
        let mut request = Cmd::with_capacity(8, 128);
        request.arg((
            "EVALSHA",
            self.script.get_hash(),
            1,
            key,
            slots,
            life,
            holder,
        ));
        let taken = request.query_async(&mut self.connection).await?;
        if taken {
            request.clear();
            request.arg(("ZREM", key, holder));
            request.exec_async(&mut self.connection).await?;
        }
        Ok(taken)
    }
}

fn keys(load: Load) -> Vec<String> {
    (0..load.keys).map(|key| format!("api:{key}")).collect()
}

fn connect(stage: &Stage) -> Result<MultiplexedConnection> {
    let config = AsyncConnectionConfig::new()
        .set_response_timeout(None)
        .set_pipeline_buffer_size(PIPELINE_BUFFER);
    let client = client(&stage.url)?;
    let connecting = client.get_multiplexed_async_connection_with_config(&config);
    Ok(stage.tokio.block_on(connecting)?)
}

pub fn cluster(stage: &Stage, command: Command) -> Result<Tally> {
    let seeds = stage.url.strip_prefix("redis+cluster://");
    let seeds = seeds.context("not a Cluster's URL")?.split(',');
    let client = ClusterClient::builder(seeds.map(|seed| format!("redis://{seed}")))
        .tcp_settings(no_delay())
        .build()?;
    let connection = stage.tokio.block_on(client.get_async_connection())?;
    from_tasks(stage, command, connection)
}

/// A connection for each thread.
pub fn blocking(stage: &Stage, command: Command) -> Result<Tally> {
    let client = client(&stage.url)?;
    let requests = leak(Requests::new(command, stage.load));
    requests.script.load(&mut client.get_connection()?)?;
    stage.threads(|| {
        let mut connection = client.get_connection()?;
        Ok(move |key| requests.admitted(requests.for_key(key).query(&mut connection)?))
    })
}

pub fn client(url: &str) -> Result<Client> {
    let info = url.into_connection_info()?.set_tcp_settings(no_delay());
    Ok(Client::open(info)?)
}

fn no_delay() -> TcpSettings {
    TcpSettings::default().set_nodelay(true)
}

fn from_tasks<C>(stage: &Stage, command: Command, mut connection: C) -> Result<Tally>
where
    C: ConnectionLike + Clone + Send + 'static,
{
    let requests = leak(Requests::new(command, stage.load));
    (stage.tokio).block_on(requests.script.load_async(&mut connection))?;
    stage.tasks(Shared {
        requests,
        connection,
    })
}

#[derive(Clone)]
struct Shared<C> {
    requests: &'static Requests,
    connection: C,
}

impl<C: ConnectionLike + Clone + Send + 'static> Decide for Shared<C> {
    async fn decide(&mut self, key: u64) -> Result<bool> {
        let request = self.requests.for_key(key);
        let reply = request.query_async(&mut self.connection).await?;
        self.requests.admitted(reply)
    }
}

struct Requests {
    command: Command,
    script: Script,
    limit: Limit,
    keys: Vec<String>,
}

impl Requests {
    fn new(command: Command, load: Load) -> Self {
        let source = match command {
            Command::CounterScript => include_str!("counter.lua"),
            Command::LogScript => include_str!("log.lua"),
        };
        Self {
            command,
            script: Script::new(source),
            limit: load.limit,
            keys: keys(load),
        }
    }

    fn for_key(&self, key: u64) -> Cmd {
        let key = &self.keys[key as usize];
        let (limit, window) = (self.limit.permits, self.limit.seconds * 1000);
        let mut request = Cmd::with_capacity(8, 128);
        request.arg(("EVALSHA", self.script.get_hash(), 1, key, limit, window));
        if let Command::LogScript = self.command {
            request.arg(fastrand::u64(..));
        }
        request
    }

    fn admitted(&self, reply: Value) -> Result<bool> {
        let granted = reply.as_sequence().and_then(<[_]>::first);
        Ok(*granted.context("the reply is too short")? == Value::Int(1))
    }
}
