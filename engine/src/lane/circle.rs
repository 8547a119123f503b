//! How a group opens its lanes.

use std::sync::{Arc, Mutex, mpsc};
use std::time::{Duration, Instant};

use ringfold_transport::shm::{Berth, CHANNELS_MAX, Pool};
use ringfold_transport::{Channel, ChannelId, Transport, Waker};

use super::Lane;
use super::driver::{Driver, Links, Timer};
use super::era::{Era, Registry, Terms};
use super::task::Crew;
use crate::counters::Stopwatch;
use crate::execute::Executor;
use crate::membership::{
    Alarm, Cause, Charter, Excuse, Fault, GroupId, LaneId, Ledger, MemberId, Plea, Porter, Scope,
    Strand, View,
};
use crate::plan::Topology;
use crate::thread::lock;
use crate::trace::Track;
use crate::{Call, Error, ErrorKind, Rank, Result};

/// For how long a rank that leaves a group goes on with the sends that it has started.
const FLUSH_TIMEOUT: Duration = Duration::from_secs(2);

/// One group in one epoch.
pub(crate) struct Circle {
    pub(crate) era: Arc<Era>,
    pub(crate) id: GroupId,
    pub(crate) view: Arc<View>,
    /// What its errors start with.
    pub(crate) label: Arc<str>,
}

/// A lane that has yet to be given to the agent.
struct Draft {
    id: LaneId,
    ledger: Arc<Ledger>,
    alarm: Arc<Alarm>,
    /// With the local peers that the channel has yet to moor to.
    executor: Option<(Executor, Vec<Rank>)>,
    berth: Option<(ChannelId, Vec<MemberId>)>,
}

impl Circle {
    /// Opens the collectives of the whole group, on the channel that came with the view.
    pub(crate) fn found(
        &self,
        (ledger, alarm): (Arc<Ledger>, Arc<Alarm>),
        (channel, pool): (Option<Channel>, Option<Arc<Pool>>),
        porter: Porter,
    ) -> Arc<Lane> {
        let (mut registry, View { members, topology, rank, .. }) =
            (lock(&self.era.registry), &*self.view);
        let peers = channel.iter().flat_map(Channel::local_peers);
        registry.peers = peers.map(|(rank, peer)| (members[rank].id, Arc::clone(peer))).collect();
        registry.pool = pool;
        let executor = channel.map(|it| (self.executor(it, topology, *rank), Vec::new()));
        let draft = Draft { id: LaneId::WORLD, ledger, alarm, executor, berth: None };
        self.enrol(&mut registry, draft, None, Some(porter))
    }

    /// Opens the collectives of a subgroup.
    pub(crate) fn inaugurate(&self, porter: Porter) -> Result<Arc<Lane>> {
        let registry = &mut lock(&self.era.registry);
        let draft = self.draft(registry, LaneId::of_group(self.id))?;
        Ok(self.enrol(registry, draft, None, Some(porter)))
    }

    /// Another lane of the group, and whether this has opened it.
    pub(crate) fn lane(&self, strand: Strand, excuse: Option<Excuse>) -> Result<(Arc<Lane>, bool)> {
        let (registry, id) = (&mut lock(&self.era.registry), LaneId { group: self.id, strand });
        if let Some(lane) = registry.lanes.get(&id) {
            return Ok((Arc::clone(lane), false));
        } else if registry.ended.is_none()
            && !registry.lanes.contains_key(&LaneId::of_group(self.id))
        {
            return Err(self.refusal(Cause::Closed));
        }
        let draft = self.draft(registry, id)?;
        Ok((self.enrol(registry, draft, excuse, None), true))
    }

    /// Gives the sends that this rank has started a moment to be received.
    pub(crate) fn flush_sends(&self) {
        let scope = if self.id == 0 { Scope::All } else { Scope::Group(self.id) };
        let is_sending = |lane: &Arc<Lane>| {
            let is_ours =
                matches!(lane.id.strand, Strand::Messages([from, _]) if from == self.view.me());
            is_ours && scope.covers(lane.id) && !lane.is_idle()
        };
        let deadline = Instant::now() + FLUSH_TIMEOUT;
        while lock(&self.era.registry).lanes.values().any(is_sending) && Instant::now() < deadline {
            std::thread::sleep(Duration::from_micros(200));
        }
    }

    fn refusal(&self, cause: Cause) -> Error {
        let fault = Fault { from: 0, culprit: self.view.me(), cause };
        fault.explain(&self.view, &Ledger::new()).prefixed(&self.label)
    }

    /// If the system refuses, the lane fails for its other members too, who would wait for us.
    fn draft(&self, registry: &Registry, id: LaneId) -> Result<Draft> {
        if let Some(cause) = &registry.ended {
            return Err(self.refusal(cause.clone()));
        }
        self.equip(registry, id).inspect_err(|error| {
            let fault =
                Fault { from: 0, culprit: self.view.me(), cause: Cause::Failed(error.to_string()) };
            self.era.terms.intercom.post(Plea::Declare(id, fault));
        })
    }

    fn equip(&self, registry: &Registry, id: LaneId) -> Result<Draft> {
        if registry.lanes.len() >= CHANNELS_MAX {
            let message = format!(
                "this rank is in {CHANNELS_MAX} subgroups, gradient sets and pairs that send or fetch, which is the limit"
            );
            return Err(Error::new(ErrorKind::System, message));
        }
        let (members, topology, rank) = self.company(id);
        let locals: Vec<_> =
            topology.local_ranks(rank).iter().copied().filter(|&it| it != rank).collect();
        let told: Vec<_> = locals.iter().map(|&peer| members[peer]).collect();
        let peers: Vec<_> =
            told.iter().filter_map(|member| registry.peers.get(member).cloned()).collect();

        let cannot = |error| Error::system("open a channel", error);
        // Before the berth, which must not be taken unless its peers will hear of it.
        let mut waker = if topology.hosts().len() > 1 || locals.is_empty() {
            Waker::standalone().map_err(cannot)?
        } else {
            Waker::default()
        };
        let pool = registry.pool.as_ref().filter(|_| !locals.is_empty());
        let berth = pool.map(|pool| Berth::new(pool, &peers)).transpose().map_err(cannot)?;
        berth.iter().for_each(|berth| waker.ring_too(berth));

        let ledger = Arc::new(Ledger::new());
        ledger.begin(0, &Call::BARRIER.signature());
        ledger.finish(0);
        let alarm = self.era.terms.intercom.alarm(waker.clone());
        let told = berth.as_ref().map(|it| (it.id(), told));
        let executor = (members.len() > 1).then(|| {
            let channel = Channel::unopened(members.len(), berth, waker);
            (self.executor(channel, &topology, rank), locals)
        });
        Ok(Draft { id, ledger, alarm: Arc::new(alarm), executor, berth: told })
    }

    fn executor(&self, channel: Channel, topology: &Topology, rank: Rank) -> Executor {
        let Terms { forced, tuning, .. } = self.era.terms;
        Executor::new(channel, topology, rank, (forced, tuning))
    }

    fn members(&self, id: LaneId) -> Vec<MemberId> {
        id.pair().map_or_else(|| self.view.members.iter().map(|it| it.id).collect(), Vec::from)
    }

    /// A lane's members, how they share hosts, and our rank among them.
    fn company(&self, id: LaneId) -> (Vec<MemberId>, Topology, Rank) {
        let View { topology, rank, .. } = &*self.view;
        let Some(pair) = id.pair() else { return (self.members(id), topology.clone(), *rank) };
        let ranks = pair.map(|member| self.view.rank_of(member).expect("a pair is in its group"));
        (pair.into(), self.view.topology_of(&ranks), usize::from(ranks[1] == *rank))
    }

    /// What a lane's calls are timed on. Serving fetches is no call of the program's.
    fn instruments(&self, id: LaneId) -> (Option<Arc<Stopwatch>>, Option<Track>) {
        let Terms { world, accounts, trace, .. } = &self.era.terms;
        if matches!(id.strand, Strand::Fetches([_, owner]) if owner == world.me()) {
            return (None, None);
        }
        let title = || id.title(&world.ranks_of(&self.view), |member| world.rank_of(member));
        let track = trace.as_ref().map(|trace| trace.track(id.group, title()));
        (Some(accounts.add_lane(self.members(id))), track)
    }

    fn enrol(
        &self,
        registry: &mut Registry,
        draft: Draft,
        excuse: Option<Excuse>,
        porter: Option<Porter>,
    ) -> Arc<Lane> {
        let Draft { id, ledger, alarm, executor, berth } = draft;
        let Terms { world, intercom, accounts, runner, pace, timeout, .. } = &self.era.terms;
        let (deliveries, delivered) = mpsc::channel();
        let links = executor
            .map(|(executor, locals)| Links::new(executor, delivered, locals.into_iter(), *pace));
        links
            .iter()
            .for_each(|it| accounts.add_link(Transport::Shm, it.executor.channel.odometer()));
        let (stopwatch, track) = self.instruments(id);
        let timer = stopwatch.clone().map(|it| Timer::new(it, track.clone(), world));
        let driver = Driver::new(links, ledger.unfinished(), timer.unwrap_or_default());
        let lane = Arc::new(Lane {
            id,
            view: Arc::clone(&self.view),
            crew: Mutex::new(Crew::new(driver)),
            ledger: Arc::clone(&ledger),
            alarm: Arc::clone(&alarm),
            intercom: intercom.clone(),
            runner: Arc::clone(runner),
            pace: *pace,
            timeout: *timeout,
            label: Arc::clone(&self.label),
            tasks: Default::default(),
            desk: Default::default(),
            moved: Default::default(),
            track,
            station: Default::default(),
        });
        let group = Arc::clone(&self.view);
        intercom.post(Plea::Enrol(Charter {
            id,
            group,
            ledger,
            alarm,
            stopwatch,
            deliveries,
            berth,
            excuse,
            porter,
        }));
        registry.lanes.insert(id, Arc::clone(&lane));
        lane
    }
}
