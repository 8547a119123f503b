//! Keeps a session talking to some member of etcd that works.
//!
//! Whichever thread finds a member wanting cuts all our connections to it. So a watch, which cannot
//! tell a quiet member from a dead one, moves on when a renewal of the lease goes unanswered.

use std::net::IpAddr;
use std::sync::{Arc, Condvar, Mutex, MutexGuard, PoisonError};
use std::time::{Duration, Instant};

use ringfold_transport::control::Closed;
use rustls::ClientConfig;

use super::gateway::{Failure, Gateway};
use super::messages::{Authenticate, Request};
use super::tls;
use crate::settings::{Etcd, EtcdMember};
use crate::store::{Outage, Secret};

/// The pause after every member has failed once more doubles from the one to the other.
const PAUSE_MIN: Duration = Duration::from_millis(20);
const PAUSE_MAX: Duration = Duration::from_millis(320);
/// etcd gives up on a request by itself within this.
const PATIENCE_MAX: Duration = Duration::from_secs(10);
/// Checking a password is slow by design, and a whole job logs in at once.
const LOGIN_PATIENCE_FACTOR: u32 = 2;

pub(super) struct Cluster {
    members: Vec<EtcdMember>,
    tls: Option<Arc<ClientConfig>>,
    login: Option<(String, Secret)>,
    /// How long a member first has to answer.
    patience: Duration,
    state: Mutex<State>,
    closing: Condvar,
}

#[derive(Default)]
struct State {
    member: usize,
    gateway: Option<Arc<Gateway>>,
    /// `Some(None)` if etcd wants none.
    token: Option<Option<Secret>>,
    local_ip: Option<IpAddr>,
    is_closed: bool,
}

/// The way to the member in use.
pub(super) struct Route {
    member: usize,
    pub(super) gateway: Arc<Gateway>,
    pub(super) token: Option<Secret>,
}

impl Cluster {
    pub(super) fn new(etcd: &Etcd, patience: Duration) -> Result<Self, Outage> {
        let credentials = etcd.credentials().map_err(Outage::Refused)?;
        // A job's sessions spread over the members.
        let member = usize::from_le_bytes(ringfold_transport::random()?) % etcd.members.len();
        Ok(Self {
            members: etcd.members.clone(),
            tls: tls::configure(etcd.uses_tls, &credentials).map_err(Outage::Refused)?,
            login: credentials.login().map_err(Outage::Refused)?,
            patience,
            state: Mutex::new(State { member, ..State::default() }),
            closing: Condvar::new(),
        })
    }

    /// Sends a request until a member answers it, so it must be one that can arrive twice.
    pub(super) fn call<R: Request>(
        &self,
        request: &R,
        deadline: Instant,
    ) -> Result<R::Reply, Outage> {
        self.call_by(request, deadline).map(|(reply, _)| reply)
    }

    /// Also says who answered.
    pub(super) fn call_by<R: Request>(
        &self,
        request: &R,
        deadline: Instant,
    ) -> Result<(R::Reply, Route), Outage> {
        // By member: whether it is unfit, and why it failed.
        let mut failures: Vec<Option<(bool, String)>> = vec![None; self.members.len()];
        let (mut patience, mut pause, mut attempts) = (self.patience, PAUSE_MIN, 0);
        loop {
            let mut route = self.route()?;
            let failure = match self.attempt(&mut route, request, patience, deadline) {
                Ok(reply) => return Ok((reply, route)),
                Err(failure) => failure,
            };
            let (is_unfit, why) = match failure {
                Failure::Verdict(outage) => return Err(outage),
                Failure::Passing(why) => (false, why),
                Failure::Unfit(why) => (true, why),
                Failure::StaleToken | Failure::NoLogin => {
                    (false, "it did not take our token".into())
                }
                Failure::TimedOut => {
                    // It may only be busy, and then so are the others.
                    patience = PATIENCE_MAX.min(patience * 3 / 2);
                    (false, "it did not answer".into())
                }
            };
            let is_late = Instant::now() >= deadline;
            // An attempt that the deadline cut short says less than an earlier one.
            if !is_late || failures[route.member].is_none() {
                tracing::debug!("leaving etcd's member {}: {why}", self.members[route.member]);
                failures[route.member] = Some((is_unfit, why));
            }
            self.leave(&route);
            if failures.iter().all(|failure| matches!(failure, Some((true, _)))) {
                return Err(Outage::Refused(self.list(&failures)));
            } else if is_late {
                return Err(Outage::Unavailable(self.list(&failures)));
            }
            attempts += 1;
            if attempts % self.members.len() == 0 {
                self.pause(pause.min(deadline.saturating_duration_since(Instant::now())))?;
                pause = PAUSE_MAX.min(pause * 2);
            }
        }
    }

    fn attempt<R: Request>(
        &self,
        route: &mut Route,
        request: &R,
        patience: Duration,
        deadline: Instant,
    ) -> Result<R::Reply, Failure> {
        let within = |time: Duration| time.min(deadline.saturating_duration_since(Instant::now()));
        let token = self.state().token.clone();
        if token.is_some() || self.login.is_none() {
            route.token = token.flatten();
            let reply = route.gateway.call(request, route.token.as_ref(), within(patience));
            // With no token, a refusal may only mean that etcd has begun to ask for passwords.
            let is_unknown =
                route.token.is_none() && matches!(reply, Err(Failure::Verdict(Outage::Refused(_))));
            if !is_unknown && !matches!(reply, Err(Failure::StaleToken)) || self.login.is_none() {
                return reply;
            }
        }
        route.token = self.log_in(&route.gateway, within(patience * LOGIN_PATIENCE_FACTOR))?;
        self.state().token = Some(route.token.clone());
        route.gateway.call(request, route.token.as_ref(), within(patience))
    }

    fn log_in(&self, gateway: &Gateway, timeout: Duration) -> Result<Option<Secret>, Failure> {
        let Some((name, password)) = &self.login else { return Ok(None) };
        match gateway.call(&Authenticate { name, password: password.reveal() }, None, timeout) {
            Err(Failure::NoLogin) => Ok(None),
            reply => Ok(Some(Secret::new(reply?.token))),
        }
    }

    fn route(&self) -> Result<Route, Outage> {
        let mut state = self.state();
        if state.is_closed {
            return Err(Closed::ByPeer.into());
        }
        let gateway = match state.gateway.clone() {
            Some(gateway) => gateway,
            None => Arc::new(Gateway::new(&self.members[state.member], self.tls.clone())?),
        };
        state.gateway = Some(Arc::clone(&gateway));
        Ok(Route { member: state.member, gateway, token: None })
    }

    /// Moves the session on to the next member, unless another thread has.
    pub(super) fn leave(&self, route: &Route) {
        let mut state = self.state();
        if let Some(gateway) = state.gateway.take_if(|now| Arc::ptr_eq(now, &route.gateway)) {
            gateway.sockets.cut();
            state.local_ip = gateway.sockets.local_ip().or(state.local_ip);
            state.member = (state.member + 1) % self.members.len();
        }
    }

    /// Fails if the session is closed meanwhile.
    pub(super) fn pause(&self, time: Duration) -> Result<(), Outage> {
        let waited = self.closing.wait_timeout_while(self.state(), time, |state| !state.is_closed);
        match waited.unwrap_or_else(PoisonError::into_inner).0.is_closed {
            true => Err(Closed::ByPeer.into()),
            false => Ok(()),
        }
    }

    /// Makes every call and pause fail, now and later.
    pub(super) fn close(&self) {
        let mut state = self.state();
        state.is_closed = true;
        state.gateway.take().inspect(|gateway| gateway.sockets.cut());
        self.closing.notify_all();
    }

    pub(super) fn local_ip(&self) -> Option<IpAddr> {
        let state = self.state();
        state.gateway.as_ref().and_then(|gateway| gateway.sockets.local_ip()).or(state.local_ip)
    }

    fn list(&self, failures: &[Option<(bool, String)>]) -> String {
        let each = self.members.iter().zip(failures);
        let each =
            each.filter_map(|(member, failure)| Some(format!("{member}: {}", failure.as_ref()?.1)));
        each.collect::<Vec<_>>().join("; ")
    }

    fn state(&self) -> MutexGuard<'_, State> {
        crate::thread::lock(&self.state)
    }
}
