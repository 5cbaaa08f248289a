//! The search for a join order, on sizes alone: DPhyp (Moerkotte and Neumann, *Dynamic Programming Strikes Back*, 2008).
//!
//! Inputs are the nodes of a hypergraph, and conditions its edges. DPhyp visits each pair of connected sets that an
//! edge joins, smaller sets first, and so finds the cheapest bushy tree without cross products. A graph with too many
//! such pairs is first shrunk greedily, smallest result first, so the work has a bound.
//!
//! The right input of a left, semi or anti join is *attached* by one edge, whose other end is all that the join needs.
//! The invariant: an attached input is first joined by itself, and along that edge.

use std::collections::BTreeMap;

use datafusion::common::HashSet;

/// The search keeps a table with an entry for each set of this many trees.
const MOST_SEARCHED: usize = 16;
/// The sets that one search may visit. A clique of 9 or a star of 11 fits.
const MOST_VISITS: usize = 20_000;
/// Where edges do not connect so few trees, every cross product is tried.
const MOST_CROSSED: usize = 7;
/// What a row costs in a join's table, and in its result, if probing with one costs 1.
const BUILD_COST: f64 = 3.0;
const RESULT_COST: f64 = 1.0;

/// Conditions between two sets of inputs.
#[derive(Clone, Debug, Default)]
pub struct Edge {
    /// The second is empty for a condition that has no two sides, and only filters once its inputs are joined.
    pub ends: [Vec<usize>; 2],
    /// The share of all combinations of rows that passes.
    pub share: f64,
    /// Whether it has an equality, which a hash table can serve.
    pub is_keyed: bool,
    /// The equivalence classes of its keys. One join counts each class once, however many edges have it.
    pub classes: Vec<usize>,
    /// Whether it attaches the one input at its second end.
    pub attaches: bool,
}

/// Joins two trees, which from then on go by the name of the `build` side's.
#[derive(Debug)]
pub struct Step {
    pub build: usize,
    pub probe: usize,
    pub rows: f64,
}

/// The joins without a key, which compare every pair of rows, matter before any other cost.
pub type Cost = (usize, f64);

/// Of one join, whose inputs have `a` and `b` rows.
pub fn cost(a: f64, b: f64, result: f64, is_keyed: bool) -> Cost {
    let work = if is_keyed { BUILD_COST * a.min(b) + a.max(b) } else { a * b };
    (usize::from(!is_keyed), work + RESULT_COST * result)
}

/// Each input is at first a tree, named by its position.
pub fn steps(rows: Vec<f64>, mut edges: Vec<Edge>) -> Vec<Step> {
    // Of the edges that have a class, a composite key knows most, and then the one that filters least.
    edges.sort_by(|a, b| b.classes.len().cmp(&a.classes.len()).then(b.share.total_cmp(&a.share)));
    let mut forest = Forest { rows: rows.into_iter().enumerate().collect(), edges, steps: Vec::new() };
    while forest.rows.len() > 1 {
        if forest.rows.len() <= MOST_SEARCHED && forest.join_cheapest() {
            break;
        }
        forest.join_smallest();
        // A search that fails has used its whole allowance, so do not repeat it for each tree.
        if forest.rows.len() > MOST_SEARCHED - 4 {
            forest.join_smallest();
        }
    }
    forest.steps
}

/// The rows that a join of `pairs` combinations keeps, if it is the first to have all inputs of these edges.
fn joined_rows<'a>(pairs: f64, edges: impl Iterator<Item = &'a Edge>) -> f64 {
    let mut counted = HashSet::new();
    let shares = edges.map(|edge| match edge.classes.iter().filter(|class| counted.insert(**class)).count() {
        new if new == edge.classes.len() => edge.share,
        new => edge.share.powf(new as f64 / edge.classes.len() as f64),
    });
    shares.fold(pairs.min(f64::MAX), |rows, share| rows * share).clamp(f64::MIN_POSITIVE, f64::MAX)
}

struct Forest {
    /// By tree. It may be below 1, so that a set's size does not depend on the order of its joins.
    rows: BTreeMap<usize, f64>,
    /// Between trees. An edge goes once it is within one.
    edges: Vec<Edge>,
    steps: Vec<Step>,
}

impl Edge {
    fn inputs(&self) -> impl Iterator<Item = usize> {
        self.ends.iter().flatten().copied()
    }

    /// The two trees that it is between, unless it needs more.
    fn pair(&self) -> Option<(usize, usize)> {
        let (low, high) = self.inputs().min().zip(self.inputs().max())?;
        self.inputs().all(|tree| tree == low || tree == high).then_some((low, high))
    }
}

impl Forest {
    fn join(&mut self, a: usize, b: usize, rows: f64) -> usize {
        let (build, probe) = if self.rows[&a] <= self.rows[&b] { (a, b) } else { (b, a) };
        self.rows.remove(&probe);
        self.rows.insert(build, rows);
        self.edges.retain(|edge| edge.inputs().any(|tree| tree != a && tree != b));
        for end in self.edges.iter_mut().flat_map(|edge| &mut edge.ends).filter(|end| end.contains(&probe)) {
            end.retain(|tree| *tree != a && *tree != b);
            end.push(build);
        }
        self.steps.push(Step { build, probe, rows: rows.max(1.0) });
        build
    }

    fn join_smallest(&mut self) {
        let attached = self.edges.iter().filter(|edge| edge.attaches).map(|edge| edge.ends[1][0]);
        let attached: HashSet<usize> = attached.collect();
        let mut pairs = BTreeMap::<_, Vec<&Edge>>::new();
        for (pair, edge) in self.edges.iter().filter_map(|edge| Some((edge.pair()?, edge))) {
            pairs.entry(pair).or_default().push(edge);
        }
        pairs.retain(|(a, b), edges| {
            let waiting = [a, b].into_iter().filter(|tree| attached.contains(*tree)).count();
            waiting == 0 || (waiting == 1 && edges.iter().any(|edge| edge.attaches))
        });
        if pairs.is_empty() {
            let mut free = Vec::from_iter(self.rows.keys().copied().filter(|tree| !attached.contains(tree)));
            free.sort_by(|a, b| self.rows[a].total_cmp(&self.rows[b]));
            // With one free tree, the earliest attached input would need nothing else.
            pairs.insert((free[0], free[1]), Vec::new());
        }
        let sized = pairs.into_iter().map(|((a, b), edges)| {
            let is_keyless = !edges.iter().any(|edge| edge.is_keyed);
            ((is_keyless, joined_rows(self.rows[&a] * self.rows[&b], edges.into_iter())), a, b)
        });
        if let Some(((_, rows), a, b)) = sized.reduce(|best, own| if own.0 < best.0 { own } else { best }) {
            self.join(a, b, rows);
        }
    }

    /// Whether the search ended within its allowance, and joined all trees.
    fn join_cheapest(&mut self) -> bool {
        let trees = Vec::from_iter(self.rows.keys().copied());
        let search = |may_cross| Search::new(self, &trees, may_cross).run();
        let Some(plans) = search(false).or_else(|| (trees.len() <= MOST_CROSSED).then(|| search(true))?) else {
            return false;
        };
        self.join_set(plans.len() - 1, &plans, &trees);
        true
    }

    fn join_set(&mut self, set: Set, plans: &[Plan], trees: &[usize]) -> usize {
        if set.is_power_of_two() {
            return trees[set.trailing_zeros() as usize];
        }
        let [a, b] = [plans[set].half, set ^ plans[set].half].map(|half| self.join_set(half, plans, trees));
        self.join(a, b, plans[set].rows)
    }
}

/// Trees, with a bit for each.
type Set = usize;

fn lowest(set: Set) -> Set {
    set & set.wrapping_neg()
}

/// Those that are not empty, each after its own subsets.
fn subsets(set: Set) -> impl Iterator<Item = Set> {
    let next = move |subset: &Set| Some(subset.wrapping_sub(set) & set).filter(|next| *next != 0);
    std::iter::successors(next(&0), next)
}

/// From the highest down.
fn members(set: Set) -> impl Iterator<Item = Set> {
    let highest = |rest: Set| rest.checked_ilog2().map(|at| 1 << at);
    std::iter::successors(highest(set), move |member| highest(set & (member - 1)))
}

/// The cheapest way so far to join a set.
#[derive(Clone, Copy, Default)]
struct Plan {
    /// One input of its last join. 0 while there is no way.
    half: Set,
    rows: f64,
    cost: Cost,
}

struct Search<'a> {
    edges: Vec<([Set; 2], &'a Edge)>,
    /// By tree: those that an edge between two trees leads to, and those that such an edge with a key does.
    adjacent: Vec<(Set, Set)>,
    /// The edges with more trees, in both directions, and whether they have a key.
    hyperedges: Vec<(Set, Set, bool)>,
    /// By tree: what it must be joined to first. 0 unless it is attached.
    needs: Vec<Set>,
    /// By set.
    plans: Vec<Plan>,
    visits_left: usize,
}

impl<'a> Search<'a> {
    fn new(forest: &'a Forest, trees: &[usize], may_cross: bool) -> Self {
        let set_of = |end: &Vec<usize>| -> Set {
            end.iter().filter_map(|tree| trees.binary_search(tree).ok()).fold(0, |set, at| set | 1 << at)
        };
        let all: Set = (1 << trees.len()) - 1;
        let mut search = Self {
            edges: forest.edges.iter().map(|edge| (edge.ends.each_ref().map(set_of), edge)).collect(),
            adjacent: vec![(if may_cross { all } else { 0 }, 0); trees.len()],
            hyperedges: Vec::new(),
            needs: vec![0; trees.len()],
            plans: vec![Plan::default(); all + 1],
            visits_left: MOST_VISITS,
        };
        for (at, tree) in trees.iter().enumerate() {
            search.plans[1 << at] = Plan { half: 1 << at, rows: forest.rows[tree], cost: (0, 0.0) };
        }
        for &([first, second], edge) in &search.edges {
            if edge.attaches {
                search.needs[second.trailing_zeros() as usize] = first;
            }
            let is_split = second != 0 && first & second == 0;
            let both = first | second;
            if both.count_ones() == 2 {
                for tree in members(both) {
                    let (any, keyed) = &mut search.adjacent[tree.trailing_zeros() as usize];
                    *any |= both ^ tree;
                    *keyed |= if edge.is_keyed && is_split { both ^ tree } else { 0 };
                }
            } else if is_split {
                search.hyperedges.extend([(first, second, edge.is_keyed), (second, first, edge.is_keyed)]);
            }
        }
        search
    }

    /// `None` if the allowance ran out, or the trees are not connected.
    fn run(mut self) -> Option<Vec<Plan>> {
        let all = self.plans.len() - 1;
        for tree in members(all) {
            self.pair_up(tree)?;
            self.grow(tree, tree | (tree - 1), None)?;
        }
        (self.plans[all].half != 0).then_some(self.plans)
    }

    fn adjacent_to(&self, set: Set) -> (Set, Set) {
        let each = members(set).map(|tree| self.adjacent[tree.trailing_zeros() as usize]);
        each.fold((0, 0), |all, own| (all.0 | own.0, all.1 | own.1))
    }

    /// The trees by which a set can grow. The lowest one stands for a hyperedge's far end.
    fn neighbours(&self, set: Set, excluded: Set) -> Set {
        let excluded = excluded | set;
        let leaving = self.hyperedges.iter().filter(|(near, far, _)| near & !set == 0 && far & excluded == 0);
        leaving.fold(self.adjacent_to(set).0 & !excluded, |all, (_, far, _)| all | lowest(*far))
    }

    /// Visits the connected sets around `set`: to join each to `partner`, or else to find partners for it.
    fn grow(&mut self, set: Set, excluded: Set, partner: Option<Set>) -> Option<()> {
        let neighbours = self.neighbours(set, excluded);
        for grown in subsets(neighbours).map(|more| set | more) {
            self.visits_left = self.visits_left.checked_sub(1)?;
            match partner {
                _ if self.plans[grown].half == 0 => {}
                Some(partner) => self.consider(partner, grown),
                None => self.pair_up(grown)?,
            }
        }
        subsets(neighbours).try_for_each(|more| self.grow(set | more, excluded | neighbours, partner))
    }

    /// Joins `set` to each connected set whose trees all come after its first.
    fn pair_up(&mut self, set: Set) -> Option<()> {
        let excluded = set | (lowest(set) - 1);
        let neighbours = self.neighbours(set, excluded);
        members(neighbours).try_for_each(|tree| {
            self.visits_left = self.visits_left.checked_sub(1)?;
            self.consider(set, tree);
            self.grow(tree, excluded | (neighbours & (tree | (tree - 1))), Some(set))
        })
    }

    fn consider(&mut self, a: Set, b: Set) {
        let needs = |set: Set| if set.is_power_of_two() { self.needs[set.trailing_zeros() as usize] } else { 0 };
        let (any, keyed) = self.adjacent_to(a);
        let mut spanning = self.hyperedges.iter().filter(|(near, far, _)| near & !a == 0 && far & !b == 0);
        let is_connected = any & b != 0 || spanning.clone().next().is_some();
        let is_valid = needs(a) & !b == 0 && needs(b) & !a == 0 && (needs(a) == 0 || needs(b) == 0);
        if !is_connected || !is_valid {
            return;
        }
        let is_keyed = keyed & b != 0 || spanning.any(|(.., is_keyed)| *is_keyed);
        let [first, second, best] = [a, b, a | b].map(|set| self.plans[set]);
        let is_completed = |inputs: Set| inputs & !(a | b) == 0 && inputs & a != 0 && inputs & b != 0;
        let completed = self.edges.iter().filter(|(ends, _)| is_completed(ends[0] | ends[1])).map(|(_, edge)| *edge);
        let rows = if best.half == 0 { joined_rows(first.rows * second.rows, completed) } else { best.rows };
        let own = cost(first.rows.max(1.0), second.rows.max(1.0), rows, is_keyed);
        let cost = (first.cost.0 + second.cost.0 + own.0, first.cost.1 + second.cost.1 + own.1);
        if best.half == 0 || cost < best.cost {
            self.plans[a | b] = Plan { half: a, rows, cost };
        }
    }
}
