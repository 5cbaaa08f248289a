//! A region of joins as a hypergraph, and the plan that the search makes of it.
//!
//! Inner joins and filters are one pool of conditions, each applied as soon as the inputs that it needs are joined.
//! Columns that they equate form equivalence classes, and any two members of a class are a key.
//!
//! A left, semi or anti join moves freely among those, and past others of its kind, as long as the inputs that its
//! condition names stay on its left. Its right side stays in one piece. These are the moves that associativity and
//! l-asscom allow (Moerkotte, Fender and Eich, *On the Correct and Complete Enumeration of the Core Search Space*,
//! 2013). `outer_joins` makes the others. Each conflict is folded into the join's hyperedge.
//!
//! A condition may fail on rows that the query removes beneath it. So one that can fail also needs the whole
//! of each subquery, filter, or left, semi or anti join that its columns came through.

use std::collections::{BTreeMap, BTreeSet};
use std::ops::Range;

use datafusion::common::{Column, HashMap, JoinType};
use datafusion::logical_expr::{Expr, LogicalPlan};
use tarn_common::{Result, SqlState};
use tarn_plan::build::filtered;

use super::estimate::{Estimate, Keys, rows_for_each};
use super::join_keys::{as_equality, is_sensitive, join_on};
use super::join_search::{self, Edge};

/// In a larger class, each input has edges only to so many of the smallest.
const MOST_PARTNERS: usize = 12;

pub(crate) struct Input {
    pub plan: LogicalPlan,
    pub estimate: Estimate,
    pub attachment: Option<Attachment>,
}

/// The left, semi or anti join that an input is the right side of.
pub(crate) struct Attachment {
    pub kind: JoinType,
    pub conditions: Vec<Expr>,
    /// The inputs on its left in the query.
    pub written_over: Range<usize>,
}

pub(crate) struct Condition {
    pub expr: Expr,
    /// The inputs beneath it in the query.
    pub written_over: Range<usize>,
    /// If it needs an input in one of these, it needs them all.
    pub units: Vec<Range<usize>>,
}

/// Columns that are equal in every row of the result: one for each input that has any, from the smallest input up.
type Class = Vec<(usize, Expr)>;
/// For each key: its class, and its value at each end.
type EdgeKeys<'a> = Vec<(usize, [&'a Expr; 2])>;

struct Graph {
    inputs: Vec<Input>,
    /// By input: its place in order of size. Ties are then settled in the same way whatever the order of the text.
    ranks: Vec<usize>,
    owners: HashMap<Column, usize>,
    classes: Vec<Class>,
    /// Those that no class stands for, with the inputs that each needs.
    conditions: Vec<(Condition, Vec<usize>)>,
    /// Of all inputs' columns.
    columns: Estimate,
}

/// The cheapest join of the inputs, with its columns in any order.
pub(crate) fn join_all(inputs: Vec<Input>, conditions: Vec<Condition>) -> Result<(LogicalPlan, Estimate)> {
    let mut by_size = Vec::from_iter(0..inputs.len());
    by_size.sort_by_cached_key(|at| {
        let Input { plan, estimate, .. } = &inputs[*at];
        (estimate.rows as u64, plan.schema().iter().next().map(Column::from))
    });
    let mut ranks = vec![0; inputs.len()];
    by_size.iter().enumerate().for_each(|(rank, input)| ranks[*input] = rank);
    let owners = inputs
        .iter()
        .enumerate()
        .flat_map(|(at, input)| input.plan.schema().columns().into_iter().map(move |column| (column, at)));
    let mut graph = Graph {
        owners: owners.collect(),
        columns: Estimate::side_by_side(inputs.iter().map(|input| input.estimate.clone())),
        inputs,
        ranks,
        classes: Vec::new(),
        conditions: Vec::new(),
    };
    for condition in graph.form_classes(conditions) {
        let needs = graph.needs(&condition);
        graph.conditions.push((condition, needs));
    }
    let mut edges = graph.edges();
    edges.iter_mut().flat_map(|edge| &mut edge.ends).flatten().for_each(|input| *input = graph.ranks[*input]);
    let steps = join_search::steps(by_size.iter().map(|at| graph.inputs[*at].estimate.rows).collect(), edges);
    let rows = steps.last().map_or(graph.columns.rows, |step| step.rows);
    let (plan, columns) = graph.plan(steps.iter().map(|step| (by_size[step.build], by_size[step.probe])))?;
    Ok((plan, columns.with_rows(rows)))
}

/// Union-find, with path halving.
fn root(parents: &mut [usize], mut member: usize) -> usize {
    while parents[member] != member {
        parents[member] = parents[parents[member]];
        member = parents[member];
    }
    member
}

impl Graph {
    /// Gives back the conditions that the classes do not stand for.
    fn form_classes(&mut self, conditions: Vec<Condition>) -> Vec<Condition> {
        let member = |expr: &Expr| {
            let owner = *self.owners.get(expr.try_as_col()?)?;
            self.inputs[owner].attachment.is_none().then(|| (owner, expr.clone()))
        };
        let mut numbers = HashMap::new();
        let mut members = Vec::new();
        let mut parents = Vec::new();
        let mut others = Vec::new();
        for condition in conditions {
            let equality = as_equality(&condition.expr).filter(|(.., nulls_match)| !nulls_match);
            let pair = equality.and_then(|(first, second, _)| member(first).zip(member(second)));
            let Some((first, second)) = pair.filter(|(first, second)| first.0 != second.0) else {
                others.push(condition);
                continue;
            };
            let [first, second] = [first, second].map(|member| {
                let number = *numbers.entry(member.clone()).or_insert(members.len());
                if number == members.len() {
                    members.push(member);
                    parents.push(number);
                }
                root(&mut parents, number)
            });
            parents[first.max(second)] = first.min(second);
        }
        let mut classes = BTreeMap::<usize, Class>::new();
        for (number, member) in members.into_iter().enumerate() {
            classes.entry(root(&mut parents, number)).or_default().push(member);
        }
        let mut within_inputs = Vec::new();
        for mut class in classes.into_values() {
            class.sort_by_key(|(input, _)| self.ranks[*input]);
            class.dedup_by(|(input, later), (kept_input, kept)| {
                let is_same_input = input == kept_input;
                if is_same_input {
                    let expr = kept.clone().eq(later.clone());
                    within_inputs.push(Condition { expr, written_over: *input..*input + 1, units: Vec::new() });
                }
                is_same_input
            });
            self.classes.push(class);
        }
        within_inputs.into_iter().chain(others).collect()
    }

    /// The inputs of its columns, and the whole of the `units` that those are in. `None` if a column is not known.
    fn inputs_of(&self, expr: &Expr, units: &[Range<usize>]) -> Option<Vec<usize>> {
        let own = expr.column_refs().into_iter().map(|column| self.owners.get(column).copied());
        let own: BTreeSet<usize> = own.collect::<Option<_>>()?;
        let entered = units.iter().filter(|unit| own.range((*unit).clone()).next().is_some());
        Some(Vec::from_iter(BTreeSet::from_iter(entered.cloned().flatten().chain(own.iter().copied()))))
    }

    fn needs(&self, condition: &Condition) -> Vec<usize> {
        let own = self.inputs_of(&condition.expr, &condition.units).filter(|inputs| !inputs.is_empty());
        let mut needs = own.unwrap_or_else(|| condition.written_over.clone().collect());
        // It must see the NULLs that a left join adds.
        if let [only] = needs[..]
            && let Some(attachment) = &self.inputs[only].attachment
        {
            needs.extend(self.left_of(only, attachment));
        }
        needs
    }

    /// The inputs that must be joined before an attached one.
    fn left_of(&self, input: usize, attachment: &Attachment) -> Vec<usize> {
        let each = attachment.conditions.iter().map(|own| self.inputs_of(own, &[]).filter(|_| !is_sensitive(own)));
        let named = each.collect::<Option<Vec<_>>>().into_iter().flatten().flatten();
        let named: BTreeSet<usize> = named.filter(|other| *other != input).collect();
        if named.is_empty() { attachment.written_over.clone().collect() } else { named.into_iter().collect() }
    }

    fn keys<'a>(&self, end: &[usize], keys: impl Iterator<Item = &'a Expr>) -> Keys {
        if let [only] = end { self.inputs[*only].estimate.keys(keys) } else { self.columns.keys(keys) }
    }

    /// The operands of an equality, if no input is needed by both, and the inputs that each needs.
    fn as_key<'a>(&self, expr: &'a Expr, units: &[Range<usize>]) -> Option<([&'a Expr; 2], [Vec<usize>; 2])> {
        let (first, second, _) = as_equality(expr)?;
        let ends = [self.inputs_of(first, units)?, self.inputs_of(second, units)?];
        let are_apart = ends.iter().all(|end| !end.is_empty()) && !ends[0].iter().any(|own| ends[1].contains(own));
        are_apart.then_some(([first, second], ends))
    }

    fn edges(&self) -> Vec<Edge> {
        let mut keyed = BTreeMap::<[Vec<usize>; 2], EdgeKeys>::new();
        let mut add_key = |class: usize, mut values: [_; 2], mut ends: [Vec<usize>; 2]| {
            if ends[0] > ends[1] {
                values.reverse();
                ends.reverse();
            }
            keyed.entry(ends).or_default().push((class, values));
        };
        for (number, class) in self.classes.iter().enumerate() {
            for (at, (input, column)) in class.iter().enumerate() {
                for (other, partner) in &class[..at.min(MOST_PARTNERS)] {
                    add_key(number, [column, partner], [vec![*input], vec![*other]]);
                }
            }
        }
        let mut filters = BTreeMap::<&[usize], Vec<&Expr>>::new();
        for (number, (condition, needs)) in self.conditions.iter().enumerate().filter(|(_, own)| own.1.len() > 1) {
            match self.as_key(&condition.expr, &condition.units) {
                Some((values, ends)) => add_key(self.classes.len() + number, values, ends),
                None => filters.entry(needs).or_default().push(&condition.expr),
            }
        }
        let keyed = keyed.into_iter().map(|(ends, keys)| {
            let [first, second] = [0, 1].map(|end| self.keys(&ends[end], keys.iter().map(|(_, values)| values[end])));
            let classes = keys.iter().map(|(class, _)| *class).collect();
            Edge { ends, share: first.share(second), is_keyed: true, classes, attaches: false }
        });
        let filters = filters.into_iter().map(|(needs, exprs)| Edge {
            ends: [needs.to_vec(), Vec::new()],
            share: self.columns.share(exprs.into_iter()),
            ..Edge::default()
        });
        keyed.chain(filters).chain((0..self.inputs.len()).filter_map(|input| self.attaching(input))).collect()
    }

    fn attaching(&self, input: usize) -> Option<Edge> {
        let Input { estimate, attachment, .. } = &self.inputs[input];
        let attachment = attachment.as_ref()?;
        let mut keys = Vec::new();
        let mut others = Vec::new();
        for condition in &attachment.conditions {
            match self.as_key(condition, &[]) {
                Some(([left, right], ends)) if ends[1] == [input] => keys.push((left, right)),
                Some(([right, left], ends)) if ends[0] == [input] => keys.push((left, right)),
                _ => others.push(condition),
            }
        }
        let needs = self.left_of(input, attachment);
        let left = self.keys(&needs, keys.iter().map(|key| key.0));
        let right = estimate.keys(keys.iter().map(|key| key.1));
        let for_each = rows_for_each(attachment.kind, left, right, self.columns.share(others.into_iter()));
        Some(Edge {
            ends: [needs, vec![input]],
            share: for_each / estimate.rows,
            is_keyed: !keys.is_empty(),
            classes: Vec::new(),
            attaches: true,
        })
    }

    /// Each step names its build side's tree and its probe side's, by one of their inputs.
    fn plan(self, steps: impl Iterator<Item = (usize, usize)>) -> Result<(LogicalPlan, Estimate)> {
        let Self { inputs, classes, mut conditions, columns, .. } = self;
        let mut tree_of = Vec::from_iter(0..inputs.len());
        let mut take_ready = |tree_of: &[usize], tree: usize| -> Vec<Expr> {
            let ready = conditions.extract_if(.., |(_, needs)| needs.iter().all(|input| tree_of[*input] == tree));
            ready.map(|(condition, _)| condition.expr).collect()
        };
        let mut trees = BTreeMap::new();
        for (at, input) in inputs.into_iter().enumerate() {
            trees.insert(at, (filtered(input.plan, take_ready(&tree_of, at))?, input.attachment));
        }
        let lost = || SqlState::INTERNAL.error("the join order does not use each input once");
        for (build, probe) in steps {
            let (left, right) = trees.remove(&build).zip(trees.remove(&probe)).ok_or_else(lost)?;
            // The largest input's column, whose scan gains most from the other side's keys.
            let member = |class: &Class, tree| Some(class.iter().rfind(|own| tree_of[own.0] == tree)?.1.clone());
            let keys = classes.iter().filter_map(|class| Some(member(class, build)?.eq(member(class, probe)?)));
            let mut ready = Vec::from_iter(keys);
            tree_of.iter_mut().filter(|tree| **tree == probe).for_each(|tree| *tree = build);
            ready.extend(take_ready(&tree_of, build));
            let (kind, on) = match (left.1, right.1) {
                (None, None) => (JoinType::Inner, std::mem::take(&mut ready)),
                (None, Some(attachment)) => (attachment.kind, attachment.conditions),
                (Some(attachment), None) => (attachment.kind.swap(), attachment.conditions),
                (Some(_), Some(_)) => return Err(lost()),
            };
            trees.insert(build, (filtered(LogicalPlan::Join(join_on(left.0, right.0, kind, on)?), ready)?, None));
        }
        let (plan, _) = trees.into_values().next().ok_or_else(lost)?;
        Ok((plan, columns))
    }
}
