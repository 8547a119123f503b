//! The launcher that ssh starts on each host.
//!
//! It takes part in the job as a launcher that a user started would. Its signals, input and output
//! go by way of the [`wire`](super::wire), and it kills its ranks as soon as that falls silent.

use std::env;
use std::fs::File;
use std::io::{self, PipeReader, PipeWriter, Read, Write};
use std::net::{IpAddr, SocketAddr};
use std::os::fd::AsFd;
use std::process::ExitCode;
use std::sync::mpsc;
use std::time::{Duration, Instant};

use ringfold_engine::settings::Coordinator;
use ringfold_engine::store::{Secret, Server};
use rustix::stdio::{dup2_stdin, dup2_stdout};

use super::wire::{CHUNK_BYTES, Down, GREETING, RELEASE, Setup, Store, Up};
use crate::launch::channel::{self, Order, Patient};
use crate::launch::inbox::{Inbox, Mailer, background, inbox};
use crate::launch::meeting::{self, BEATS_PER_PATIENCE, Duty, Plan};
use crate::launch::{Error, Outcome, conclude, place};

pub(crate) const SUBCOMMAND: &str = "launch-here";

/// What the sending thread is told.
enum Outgoing {
    Send(Up),
    CloseOutput,
}

pub(crate) fn main(patience_ms: u64) -> ExitCode {
    conclude(serve(Duration::from_millis(patience_ms)).map(|()| Outcome::default()))
}

fn serve(patience: Duration) -> Result<(), Error> {
    let Streams { down, up, input, output } =
        Streams::divert().map_err(Error::while_trying("take over the standard streams"))?;
    let ((outgoing, unsent), (orders, unheard)) = (inbox()?, inbox()?);
    let ((setups, setup), (chunks, unfed)) = (mpsc::channel(), mpsc::channel());
    // Told when the last message has gone, or none can.
    let (finished, finish) = mpsc::channel();

    let done = finished.clone();
    background(move || _ = done.send(send(up, output, &unsent, patience).is_ok()))?;
    let taken = outgoing.clone();
    background(move || feed(input, &unfed, &taken))?;
    let closing = outgoing.clone();
    background(move || {
        let mut down = Patient { stream: down, patience: Some(patience) };
        while let Ok(message) = channel::decode(&mut down) {
            match message {
                Down::Beat => {}
                Down::Setup(setup) => _ = setups.send(setup),
                Down::Input(chunk) => _ = chunks.send(chunk),
                Down::CloseOutput => _ = closing.send(Outgoing::CloseOutput),
                Down::Order(order) => {
                    // After Ctrl-Z, silence is to be expected.
                    match order {
                        Order::Signal(libc::SIGSTOP) => down.patience = None,
                        Order::Signal(libc::SIGCONT) => down.patience = Some(patience),
                        _ => {}
                    }
                    orders.send(order);
                }
            }
        }
        orders.send(Order::Kill);
        let _ = finished.send(false);
    })?;

    if let Ok(setup) = setup.recv() {
        let answer = take_part(&setup, patience, unheard, &outgoing);
        outgoing
            .send(Outgoing::Send(Up::Ended(answer.unwrap_or_else(|it| it.on(&setup.host).into()))));
        let _ = finish.recv();
    }
    Ok(())
}

fn take_part(
    setup: &Setup,
    patience: Duration,
    orders: Inbox<Order>,
    outgoing: &Mailer<Outgoing>,
) -> Result<Outcome, Error> {
    let action = format!("enter the working directory {:?}", setup.directory);
    env::set_current_dir(&setup.directory).map_err(Error::while_trying(&action))?;
    let secret = Secret::new(setup.secret.clone());
    let (names, duty, server) = match &setup.store {
        Store::Given(name) => (vec![name.clone()], Duty::IfVacant, None),
        Store::Served(names) => (names.clone(), Duty::None, None),
        Store::Private | Store::Public(_) => {
            let started = start_store(&setup.store, secret.clone());
            let (names, server) = started.map_err(Error::while_trying("start the store"))?;
            outgoing.send(Outgoing::Send(Up::Serving(names.clone())));
            (names, Duty::Serving, Some(server))
        }
    };
    let coordinators = names.iter().map(|name| name.parse()).collect::<Result<_, _>>();
    let plan = Plan {
        coordinators: coordinators.map_err(Error::Usage)?,
        duty,
        secret,
        host: setup.host.clone(),
        order: setup.order,
        quorum: setup.hosts,
        is_alone: false,
        size: setup.size,
        timeout: setup.timeout,
        patience,
        watched: setup.watched,
    };
    let mut job = setup.job.clone();
    job.env.insert(0, ("PWD".into(), setup.directory.clone().into()));
    let answer = meeting::take_part(&job, &plan, Some(orders));
    drop(server);
    answer
}

/// Returns the store's names, the likeliest first: the user's may be an alias that only ssh knows.
fn start_store(store: &Store, secret: Secret) -> io::Result<(Vec<String>, Server)> {
    let Store::Public(listed) = store else {
        let name = format!("ringfold-{:016x}", getrandom::u64().map_err(io::Error::other)?);
        return Server::host(&Coordinator::Unix(name), secret).map(|it| (vec![it.address()], it));
    };
    let server = Server::behind(0, secret)?;
    let port = server.address().parse::<SocketAddr>().map_err(io::Error::other)?.port();
    let connection = env::var("SSH_CONNECTION").unwrap_or_default();
    let dialled = connection.split(' ').nth(2).and_then(|ip| ip.parse::<IpAddr>().ok());
    let dialled = dialled.filter(|ip| !ip.is_loopback()).map(|ip| ip.to_string());
    let mut names = Vec::new();
    for host in [listed.clone(), dialled, Some(place::host_name())].into_iter().flatten() {
        let name = Coordinator::Tcp(host, port).to_string();
        if !names.contains(&name) {
            names.push(name);
        }
    }
    Ok((names, server))
}

/// The wire, and the far ends of the pipes that take its place as our standard input and output.
struct Streams {
    down: File,
    up: File,
    input: PipeWriter,
    output: PipeReader,
}

impl Streams {
    fn divert() -> io::Result<Self> {
        let down = io::stdin().as_fd().try_clone_to_owned()?.into();
        let up = io::stdout().as_fd().try_clone_to_owned()?.into();
        let ((stdin, input), (output, stdout)) = (io::pipe()?, io::pipe()?);
        dup2_stdin(stdin)?;
        dup2_stdout(stdout)?;
        Ok(Self { down, up, input, output })
    }
}

fn feed(mut input: PipeWriter, chunks: &mpsc::Receiver<Vec<u8>>, outgoing: &Mailer<Outgoing>) {
    for chunk in chunks.iter().take_while(|chunk| !chunk.is_empty()) {
        if input.write_all(&chunk).is_ok() {
            outgoing.send(Outgoing::Send(Up::InputTaken));
        }
    }
}

/// Returns after [`Up::Ended`].
fn send(
    mut up: File,
    output: PipeReader,
    unsent: &Inbox<Outgoing>,
    patience: Duration,
) -> io::Result<()> {
    up.write_all(format!("\n{GREETING}{RELEASE}\n").as_bytes())?;
    let (mut output, mut buffer, mut verdict) = (Some(output), vec![0; CHUNK_BYTES], None);
    loop {
        let fds: Vec<_> = output.iter().map(AsFd::as_fd).chain([unsent.as_fd()]).collect();
        // By the time of the verdict, all that the ranks wrote is in the pipe.
        let pause = if verdict.is_some() { Duration::ZERO } else { patience / BEATS_PER_PATIENCE };
        let has_output = channel::wait(&fds, Some(Instant::now() + pause));
        let message = match (unsent.take(), output.as_mut().filter(|_| has_output)) {
            (Some(Outgoing::CloseOutput), _) => {
                output = None;
                Up::Beat
            }
            (Some(Outgoing::Send(last @ Up::Ended(_))), _) => {
                verdict = Some(last);
                Up::Beat
            }
            (Some(Outgoing::Send(message)), _) => message,
            (None, Some(pipe)) => {
                pipe.read(&mut buffer).map(|it| Up::Output(buffer[..it].to_vec()))?
            }
            (None, None) => verdict.take().unwrap_or(Up::Beat),
        };
        up.write_all(&channel::encode(&message)?)?;
        if let Up::Ended(_) = message {
            return Ok(());
        }
    }
}
