//! One group's waiting queries, and how many queries each of its users is running.

use std::collections::{BTreeSet, HashMap};
use std::sync::Arc;

use tokio::sync::Notify;

use super::accounts::Claims;
use super::order::{Kind, Order, Position, head_start};
use super::places::{Blocked, Places, Purpose};
use crate::clock::{self, Millis};
use crate::config::Pause;
use crate::engine::{ErrorKind, QueryError, QueryId};
use crate::fleet::Member;
use crate::identity::Principal;
use crate::link::BackendId;
use crate::routing::Route;
use crate::upstream::CallError;

/// A place is reserved only for a client that polled this recently. One that returns keeps its position.
const PRESENT_FOR: Millis = 5000;

/// A query that joins a queue.
pub struct Arrival {
    pub id: QueryId,
    pub route: Arc<Route>,
    /// When its client first sent it.
    pub arrived: Millis,
    /// No cluster could be asked about its credentials.
    pub is_unverified: bool,
}

struct Waiter {
    arrival: Arrival,
    claims: Claims,
    position: Position,
    kind: Kind,
    /// When its client last polled.
    seen: Millis,
    turn: Turn,
    bell: Arc<Notify>,
}

#[derive(Clone, Copy, PartialEq, Eq)]
enum Turn {
    /// Its client has stopped polling, or it waits for a preflight check.
    NotAsking,
    Asking,
    Reserved(BackendId),
    Sending,
}

#[derive(Default)]
pub(super) struct Queue {
    /// These counts include places that are reserved, and statements that are being sent.
    running: HashMap<Principal, u32>,
    all_running: u32,
    waiters: HashMap<QueryId, Waiter>,
    waiting: HashMap<Principal, u32>,
    unverified: usize,
    /// The waiters that are `Asking`.
    order: Order,
    /// The waiters that are `Reserved`.
    reserved: BTreeSet<QueryId>,
    /// The `max_running_per_user` under which users were set aside.
    user_limit: Option<u32>,
}

impl Queue {
    /// How many wait, and how many of those are unverified.
    pub fn len(&self) -> (usize, usize) {
        (self.waiters.len(), self.unverified)
    }

    pub fn waiting_of(&self, user: &Principal) -> usize {
        self.waiting.get(user).map_or(0, |count| *count as usize)
    }

    pub fn all_running(&self) -> u32 {
        self.all_running
    }

    pub fn is_idle(&self) -> bool {
        self.waiters.is_empty() && self.running.is_empty()
    }

    pub fn first_asking(&self) -> Option<Position> {
        self.order.firsts().first().copied()
    }

    /// The on-demand backends that would shorten it. None would for a query that a quota or a pause holds up.
    pub fn sleepers(&self, places: &Places) -> Vec<BackendId> {
        let firsts = self.order.firsts().into_iter().filter_map(|(_, id)| self.waiters.get(&id));
        let lacks_only_a_place =
            |waiter: &&Waiter| self.check(&waiter.arrival.route, &waiter.claims, places).is_ok();
        firsts.filter(lacks_only_a_place).flat_map(|waiter| places.sleepers(&waiter.arrival.route)).collect()
    }

    pub fn bell(&self, id: QueryId) -> Option<Arc<Notify>> {
        self.waiters.get(&id).map(|waiter| waiter.bell.clone())
    }

    pub fn count(&mut self, user: &Principal) {
        *self.running.entry(user.clone()).or_default() += 1;
        self.all_running += 1;
    }

    pub fn uncount(&mut self, user: &Principal) {
        count_down(&mut self.running, user);
        self.all_running -= 1;
        self.order.resume(user);
    }

    /// Checks all that could hold a query up, but for a place on a backend.
    pub fn check(&self, route: &Route, claims: &Claims, places: &Places) -> Result<(), Blocked> {
        let of_group = self.check_group(route, places);
        if of_group.as_ref().is_err_and(|blocked| !blocked.is_transient) {
            return of_group;
        }
        places.accounts.check(claims)?;
        of_group.and_then(|()| self.check_user_limit(route, places))
    }

    fn check_group(&self, route: &Route, places: &Places) -> Result<(), Blocked> {
        let (snapshot, group) = (places.fleet.snapshot(), &route.group);
        let settings = snapshot.routing.of_group(group);
        match (&settings.pause, settings.max_running) {
            (Some(Pause { refuse: Some(message) }), _) => {
                let message = format!("group '{group}' is paused: {message}");
                Err(Blocked::for_good(QueryError::new(ErrorKind::Rejected, message)))
            }
            (Some(_), _) => Err(Blocked::by_limit(format!("group '{group}' is paused"))),
            (None, Some(limit)) if self.all_running >= limit => {
                Err(Blocked::by_limit(format!("group '{group}' is at its limit (max_running: {limit})")))
            }
            (None, _) => Ok(()),
        }
    }

    fn check_user_limit(&self, route: &Route, places: &Places) -> Result<(), Blocked> {
        let running = self.running.get(&route.principal).copied().unwrap_or(0);
        match places.fleet.snapshot().routing.of_group(&route.group).max_running_per_user {
            Some(limit) if running >= limit => Err(Blocked::by_limit(format!(
                "{} is at the limit of group '{}' (max_running_per_user: {limit})",
                route.principal.user, route.group
            ))),
            _ => Ok(()),
        }
    }

    /// Takes a place on a backend, one of the user's and one of each quota's.
    pub fn take(
        &mut self,
        route: &Route,
        claims: &Claims,
        tried: &[(BackendId, CallError)],
        places: &Places,
    ) -> Result<Arc<Member>, Blocked> {
        self.check(route, claims, places)?;
        // Another group's query may have taken the last of a quota since.
        places.accounts.try_take(claims)?;
        let member = places.choose_and_take(route, tried, Purpose::Send);
        match member {
            Ok(_) => self.count(&route.principal),
            Err(_) => places.accounts.count(claims.limits(), Purpose::Send, -1),
        }
        member
    }

    pub fn join(&mut self, arrival: Arrival, claims: Claims, queue_timeout: Millis) {
        self.unverified += usize::from(arrival.is_unverified);
        *self.waiting.entry(arrival.route.principal.clone()).or_default() += 1;
        let position = (arrival.arrived - head_start(claims.priority, queue_timeout), arrival.id);
        let kind = Kind::of(&arrival.route.need, &claims);
        let waiter =
            Waiter { arrival, claims, position, kind, seen: 0, turn: Turn::NotAsking, bell: Arc::default() };
        self.waiters.insert(waiter.arrival.id, waiter);
    }

    /// The query's client polled at this time, on any instance.
    pub fn attend(&mut self, id: QueryId, seen: Millis, places: &Places) {
        let Some(waiter) = self.waiters.get_mut(&id) else { return };
        waiter.seen = seen;
        if waiter.turn == Turn::NotAsking && waiter.arrival.route.preflight.is_none() {
            self.set_turn(id, Turn::Asking, places);
            self.review(places);
        }
    }

    /// Returns the backend on which that frees a place.
    pub fn leave(&mut self, id: QueryId, places: &Places) -> Option<BackendId> {
        let turn = self.set_turn(id, Turn::NotAsking, places)?;
        let waiter = self.waiters.remove(&id)?;
        self.unverified -= usize::from(waiter.arrival.is_unverified);
        count_down(&mut self.waiting, &waiter.arrival.route.principal);
        waiter.bell.notify_one();
        match turn {
            Turn::Reserved(backend) => Some(backend),
            _ => None,
        }
    }

    /// Turns the query's reservation into a place to send it to. The error is `None` if others are only ahead of it.
    pub fn take_turn(
        &mut self,
        id: QueryId,
        tried: &[(BackendId, CallError)],
        places: &Places,
    ) -> Result<(Arc<Member>, Claims), Option<Blocked>> {
        let waiter = self.waiters.get(&id).ok_or(None)?;
        let (route, claims) = (waiter.arrival.route.clone(), waiter.claims.clone());
        match waiter.turn {
            Turn::Sending => Err(None),
            Turn::NotAsking | Turn::Asking => {
                self.check(&route, &claims, places)?;
                Err(places.choose(&route, tried, true).err())
            }
            Turn::Reserved(_) => {
                self.set_turn(id, Turn::Asking, places);
                let member = self.take(&route, &claims, tried, places)?;
                self.set_turn(id, Turn::Sending, places);
                Ok((member, claims))
            }
        }
    }

    /// The query asks again, if it is still here.
    pub fn end_turn(&mut self, id: QueryId, places: &Places) {
        if self.waiters.get(&id).is_some_and(|waiter| waiter.turn == Turn::Sending) {
            self.set_turn(id, Turn::Asking, places);
        }
    }

    /// Reserves a place, in order of position, for each query that can have one.
    pub fn review(&mut self, places: &Places) {
        let (mut next, mut unmet) = (self.order.firsts(), Vec::new());
        while let Some(position @ (_, id)) = next.pop_first() {
            let Some(waiter) = self.waiters.get(&id).filter(|waiter| !unmet.contains(&waiter.kind.need))
            else {
                continue;
            };
            let (route, kind, claims) =
                (waiter.arrival.route.clone(), waiter.kind.clone(), waiter.claims.clone());
            if clock::now() - waiter.seen >= PRESENT_FOR {
                self.set_turn(id, Turn::NotAsking, places);
            } else if self.check_group(&route, places).is_err() {
                return;
            } else if self.check_user_limit(&route, places).is_err() {
                self.order.set_aside(&kind, position);
            } else if places.accounts.try_take(&claims).is_err() {
                // No other query of this kind can run either.
                continue;
            } else if let Ok(member) = places.choose_and_take(&route, &[], Purpose::Hold) {
                self.count(&route.principal);
                self.set_turn(id, Turn::Reserved(member.backend.id), places);
            } else {
                places.accounts.count(claims.limits(), Purpose::Send, -1);
                unmet.push(kind.need);
                continue;
            }
            next.extend(self.order.first_of(&kind));
        }
    }

    /// Follows what changes with time or with the settings alone.
    pub fn upkeep(&mut self, user_limit: Option<u32>, places: &Places) {
        if std::mem::replace(&mut self.user_limit, user_limit) != user_limit {
            self.order.resume_all();
        }
        let now = clock::now();
        let is_away =
            |id: &QueryId| self.waiters.get(id).is_some_and(|waiter| now - waiter.seen >= PRESENT_FOR);
        let away: Vec<_> = self.reserved.iter().copied().filter(is_away).collect();
        for id in away {
            self.set_turn(id, Turn::NotAsking, places);
        }
    }

    /// Keeps `order` and `reserved` in step, and gives up any reservation. Returns the turn before.
    fn set_turn(&mut self, id: QueryId, turn: Turn, places: &Places) -> Option<Turn> {
        let waiter = self.waiters.get_mut(&id)?;
        let before = std::mem::replace(&mut waiter.turn, turn);
        let user = waiter.arrival.route.principal.clone();
        let position = waiter.position;
        if before == Turn::Asking {
            self.order.remove(&waiter.kind, &user, position);
        }
        match turn {
            Turn::Asking => self.order.insert(&waiter.kind, &user, position),
            Turn::Reserved(_) => {
                self.reserved.insert(id);
                waiter.bell.notify_one();
            }
            Turn::NotAsking | Turn::Sending => {}
        }
        if let Turn::Reserved(backend) = before {
            places.accounts.count(waiter.claims.limits(), Purpose::Send, -1);
            self.reserved.remove(&id);
            places.release(backend, Purpose::Hold);
            self.uncount(&user);
        }
        Some(before)
    }
}

fn count_down(counts: &mut HashMap<Principal, u32>, user: &Principal) {
    match counts.get_mut(user) {
        Some(count) if *count > 1 => *count -= 1,
        _ => drop(counts.remove(user)),
    }
}
