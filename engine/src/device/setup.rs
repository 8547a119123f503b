//! Before a lane's first collective, its ranks find the best route that works for all of them.
//!
//! Each stage ends with a vote, so they give up together. A route counts only once an allreduce over
//! it has given the known answer.

use std::sync::Arc;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;

use ringfold_transport::cuda::{Handle, Mapping, SOURCES_MAX};
use zerocopy::{IntoBytes, transmute};

use super::Station;
use super::program::Steps;
use super::stock::SAMPLE_BYTES;
use super::windowed::{self, Route};
use crate::execute::{Among, Buffers, Work};
use crate::lane::Caller;
use crate::reduce::{DType, Op, Reducer};
use crate::thread::lock;
use crate::{Call, Collective};

/// A reason is cut short beyond this.
const REASON_WORDS: usize = 64;

/// A window's handle, its length, and a number that no earlier check has used.
type Card = [u64; 10];

struct Setup<'a> {
    station: &'a Arc<Station>,
    caller: &'a Caller,
    /// The call that this is for, with no memory.
    occasion: Work,
}

// SAFETY: the occasion has no memory, and is only read.
unsafe impl Sync for Setup<'_> {}

impl Station {
    pub(super) async fn set_up(self: &Arc<Self>, caller: &Caller, occasion: Work) {
        let setup = Setup { station: self, caller, occasion };
        let (rank, shares_a_host) = (self.rank, self.topology.local_sizes().1 > 1);
        let mut route = setup.share_windows(shares_a_host).await.inspect_err(|why| {
            let news = format!("rank {rank}: staging GPU data through host memory, since {why}");
            if shares_a_host { tracing::warn!("{news}") } else { tracing::info!("{news}") }
        });
        if let (Ok((route, nonce)), 2..) = (&mut route, self.topology.hosts().len()) {
            let direct = Route { is_gpudirect: true, ..route.clone() };
            match setup.reach_nics(&direct, !*nonce).await {
                Ok(()) => *route = direct,
                Err(why) => tracing::info!(
                    "rank {rank}: staging GPU data between hosts, without GPUDirect, since {why}"
                ),
            }
        }
        let route = route.ok().map(|it| it.0).filter(|it| shares_a_host || it.is_gpudirect);
        if route.is_none() {
            self.gpu.give_back(None, std::mem::take(&mut *lock(&self.holdings)));
        }
        let _ = self.route.set(route);
        tracing::info!("rank {rank}: GPU data goes by {}", self.path().unwrap_or_default());
    }
}

impl Setup<'_> {
    /// Also returns the ranks' common nonce.
    async fn share_windows(&self, shares_a_host: bool) -> Result<(Route, u32), String> {
        let Station { topology, rank, binding, .. } = &**self.station;
        let locals = topology.local_ranks(*rank).to_vec();
        let is_alone = locals.len() == 1;
        let card = match () {
            () if shares_a_host && !binding.settings.ipc => Err("RINGFOLD_CUDA_IPC is off".into()),
            () if locals.len() > SOURCES_MAX => {
                Err(format!("its host has over {SOURCES_MAX} ranks"))
            }
            () => self.station.ask(self.caller, move |station| station.draw_card(is_alone)).await,
        };
        let (card, mut cards) = (self.agree(card).await?, vec![Card::default(); topology.size()]);
        self.call(Collective::AllGather, Some(&card), cards.as_flattened_mut()).await;
        let bytes = cards.iter().map(|card| card[8] as usize).min().unwrap_or(0);
        let nonce = cards[0][9] as u32;
        let handles = locals.iter().map(|&peer| (peer != *rank).then(|| handle(&cards[peer])));
        let handles: Vec<_> = handles.collect();
        let windows = self.station.ask(self.caller, move |station| station.map(&handles)).await;
        let route = Route { windows: self.agree(windows).await?, bytes, is_gpudirect: false };
        if shares_a_host {
            self.check(&route, nonce, "CUDA IPC").await?;
        }
        Ok((route, nonce))
    }

    async fn reach_nics(&self, route: &Route, nonce: u32) -> Result<(), String> {
        let Station { topology, rank, binding, .. } = &**self.station;
        let ((host, place), hosts) = (topology.place(*rank), topology.hosts().len());
        let region = self.station.ask(self.caller, Station::export).await;
        let (region, steps) = (self.agree(region).await?, Steps::of(&self.occasion));
        let is_owner = place < topology.local_sizes().0;
        let (hello, mut heard) = (vec![0; hosts], vec![0; hosts]);
        let greeting = (Collective::AllToAll, Among::Rail);
        let opening_wires = match is_owner {
            true => steps.on_words(greeting, Some(&hello), &mut heard, (host, hosts)),
            false => steps.barrier(Among::Rail),
        };
        // SAFETY: the words belong to the script.
        unsafe { self.caller.call(opening_wires) }.await;
        let rail = topology.hosts().iter().filter(|_| is_owner).map(|ranks| ranks[place]);
        let peers: Vec<_> = rail.filter(|peer| peer != rank).collect();
        let reached = self.caller.inspect(move |channel| {
            let blame = |peer, why| format!("it cannot reach rank {peer} so: {why}");
            let mut reach = |peer| channel.reach(peer, &region).map_err(|why| blame(peer, why));
            peers.into_iter().try_for_each(&mut reach)
        });
        self.agree(reached.await).await?;
        let unfinished = SetOnDrop(&binding.gpudirect_breaks);
        let outcome = self.check(route, nonce, "GPUDirect").await;
        std::mem::forget(unfinished);
        outcome
    }

    /// Sums known values, which kernels take from the ring and put back.
    async fn check(&self, route: &Route, nonce: u32, name: &str) -> Result<(), String> {
        let Station { topology, rank, kit, .. } = &**self.station;
        let (count, size) = (SAMPLE_BYTES / size_of::<u32>(), topology.size() as u32);
        let seed = |index: usize| (index as u32 ^ nonce).wrapping_mul(0x9e37_79b1) | 1;
        let values = |factor: u32| (0..count).map(move |index| seed(index).wrapping_mul(factor));
        // SAFETY: the sample is aligned and ours, and the GPU has it only during the program.
        let sample = || unsafe {
            std::slice::from_raw_parts_mut(kit.ring.on_host(kit.ring.sample()).cast::<u32>(), count)
        };
        sample().iter_mut().zip(values(*rank as u32 + 1)).for_each(|(place, value)| *place = value);

        let program = {
            let (call, data) = (
                Call::new(Collective::Allreduce(Op::Sum), DType::U32, count),
                kit.ring.sample() as *mut u8,
            );
            let reducer = Reducer::new(DType::U32, Op::Sum, size).ok();
            let sum = Work::new(call, Buffers { input: data, output: data }, reducer);
            let sum = Steps::of(&self.occasion).adopt(Among::All, sum);
            windowed::program(&sum, (&kit.ring, route), (topology, *rank), false)
        };
        let program = program.ok_or("the windows are too small for so many ranks")?;
        // SAFETY: the ring lasts for good.
        unsafe { self.station.perform(self.caller, program, Vec::new(), self.occasion.timeout) }
            .await;
        let is_right = sample().iter().copied().eq(values(size * (size + 1) / 2));
        let wrong = || format!("a check of {name} gave it the wrong answer");
        self.agree(is_right.then_some(()).ok_or_else(wrong)).await
    }

    /// Fails on all ranks if it has on any, with the reason of the lowest of those.
    async fn agree<T>(&self, outcome: Result<T, String>) -> Result<T, String> {
        let mut first = [if outcome.is_ok() { u64::MAX } else { self.station.rank as u64 }];
        self.call(Collective::Allreduce(Op::Min), None, &mut first).await;
        let mut reason = [0; REASON_WORDS];
        match (outcome, first) {
            (Ok(value), [u64::MAX]) => return Ok(value),
            (Ok(_), _) => {}
            (Err(why), _) => {
                reason.as_mut_bytes().iter_mut().zip(why.bytes()).for_each(|(to, byte)| *to = byte)
            }
        }
        self.call(Collective::Broadcast(first[0] as usize), None, &mut reason).await;
        let reason = String::from_utf8_lossy(reason.as_bytes());
        Err(format!("on rank {}, {}", first[0], reason.trim_end_matches('\0')))
    }

    async fn call(&self, collective: Collective, input: Option<&[u64]>, output: &mut [u64]) {
        let place = (self.station.rank, self.station.topology.size());
        let work =
            Steps::of(&self.occasion).on_words((collective, Among::All), input, output, place);
        // SAFETY: the words are borrowed from the script, which outlasts the call.
        unsafe { self.caller.call(work) }.await;
    }
}

struct SetOnDrop<'a>(&'a AtomicBool);

impl Drop for SetOnDrop<'_> {
    fn drop(&mut self) {
        self.0.store(true, Relaxed);
    }
}

fn handle(&[words @ .., _, _]: &Card) -> Handle {
    transmute!(words)
}

/// What the feeder does. What it makes goes straight to the holdings, which no task ever drops.
impl Station {
    fn draw_card(&self, is_alone: bool) -> Result<Card, String> {
        if self.topology.local_sizes().1 == 1 {
            self.may_use_gpudirect()?;
        }
        let window = self.gpu.take_window()?;
        let handle = if is_alone { Ok([0; 64]) } else { window.memory.share() };
        let mut card = [window.memory.bytes() as u64; 10];
        lock(&self.holdings).window = Some(window);
        let nonce = ringfold_transport::random().map_err(|error| error.to_string())?;
        card[9] = u64::from_ne_bytes(nonce);
        card[..8]
            .as_mut_bytes()
            .copy_from_slice(&handle.map_err(|why| format!("CUDA IPC is refused: {why}"))?);
        Ok(card)
    }

    /// The windows of our host. Ours has no handle.
    fn map(&self, handles: &[Option<Handle>]) -> Result<Vec<u64>, String> {
        let ours = lock(&self.holdings).window.as_ref().map_or(0, |it| it.memory.address());
        let open = |handle: &Handle| {
            let mapping = Mapping::open(self.gpu.device, handle)
                .map_err(|why| format!("CUDA IPC cannot map a peer's memory: {why}"))?;
            let address = mapping.address();
            lock(&self.holdings).mappings.push(mapping);
            Ok(address)
        };
        handles.iter().map(|handle| handle.as_ref().map_or(Ok(ours), open)).collect()
    }

    fn may_use_gpudirect(&self) -> Result<(), String> {
        if !self.binding.settings.gpudirect {
            Err("RINGFOLD_GPUDIRECT is off".into())
        } else if self.topology.hosts().len() > SOURCES_MAX {
            Err(format!("there are over {SOURCES_MAX} hosts"))
        } else if self.binding.gpudirect_breaks.load(Relaxed) {
            Err("an earlier check of GPUDirect broke off".into())
        } else {
            self.gpu.device.gpudirect().map(drop)
        }
    }

    fn export(&self) -> Result<Arc<ringfold_transport::DeviceRegion>, String> {
        self.may_use_gpudirect()?;
        let mut window = lock(&self.holdings).window.take().expect("it drew a card");
        let region = window.region.clone().map_or_else(|| window.memory.export().map(Arc::new), Ok);
        window.region = region.clone().ok();
        lock(&self.holdings).window = Some(window);
        region
    }
}
