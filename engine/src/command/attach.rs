//! `ATTACH` and `DETACH`

use tarn_binder::{Environment, reads_attached};
use tarn_common::access::{ATTACHES, Attachment, Caller, Clause, Key, READS_FILES, denied};
use tarn_common::error::fail;
use tarn_common::{Result, SqlState};
use tarn_parser::Attach;
use tarn_sources::federation::Link;
use tarn_storage::{Name, Transaction};
use tarn_types::catalog::DATABASE;

use super::access::check_not_read_by_policies;
use super::drop::{remove_relations, with_dependents};
use super::{Done, check_name};

pub(super) fn own_attachment<'a>(caller: &'a Caller, name: &str) -> Result<&'a Attachment> {
    match caller.rules.attachment(name)? {
        attachment if caller.rules.has_rights_of(caller.role, attachment.owner) => Ok(attachment),
        _ => fail!(DENIED, "must be owner of attached database {name}"),
    }
}

pub(crate) async fn attach(
    environment: &Environment,
    transaction: &mut Transaction,
    statement: &Attach,
) -> Result<Done> {
    let (Attach { name, address, .. }, caller) = (statement, environment.context.caller());
    if !caller.rules.has_rights_of(caller.role, ATTACHES) {
        let hint = format!("It takes membership of {}.", caller.rules.name_of(ATTACHES));
        return Err(denied("to attach a database").with_hint(hint));
    }
    if address.reads_a_file() {
        caller.rules.check_may_use_files(caller.role, READS_FILES)?;
    }
    check_name(name)?;
    let url = address.to_string();
    let exists = format!("database \"{name}\" is already attached");
    let attachment = match caller.rules.attachments.contains_key(name) {
        _ if name == DATABASE => fail!(RESERVED_NAME, "\"{DATABASE}\" is the name of this database"),
        true if statement.or_replace => {
            let old = own_attachment(caller, name)?.clone();
            let is_same_kind = old.url.split(':').next() == url.split(':').next();
            Attachment { url, id: if is_same_kind { old.id } else { rand::random() }, ..old }
        }
        true if statement.if_not_exists => return Ok(Done::skipping("ATTACH", exists)),
        true => return Err(SqlState::DUPLICATE_OBJECT.error(exists).with_hint("ATTACH OR REPLACE changes its URL.")),
        false => Attachment { id: rand::random(), url, owner: caller.role, readers: Default::default() },
    };
    let link = Link::new(name, address.clone());
    environment.sources.lock().remotes.insert(name.clone(), link.clone());
    environment.context.interrupt.guard(link.check()).await?;
    Key::Attachment(name).put(transaction, &attachment)?;
    transaction.put_record(Key::AttachedUrl(name).text(), Some(address.url_with_password()));
    Ok(Done::new("ATTACH"))
}

pub(crate) fn detach(
    environment: &Environment,
    transaction: &mut Transaction,
    name: &str,
    if_exists: bool,
    cascade: bool,
) -> Result<Done> {
    let caller = environment.context.caller();
    let state = &environment.context.objects.state;
    if let Some(missing) = caller.rules.attachment(name).err().filter(|_| if_exists) {
        return Ok(Done::skipping("DETACH", missing));
    }
    own_attachment(caller, name)?;
    // Whoever attached another database under its name would decide what these show.
    let refusal = |user: &dyn std::fmt::Display| {
        SqlState::DEPENDENT_OBJECTS.error(format!("cannot detach {name} because {user} depends on it"))
    };
    let masks = caller.rules.tag_masks.values().flatten().map(|(own, mask)| ("mask", own, &mask.value));
    let reads_it = |(.., clause): &(_, _, &Clause)| reads_attached(&clause.resolved_names, name);
    // A dropped table keeps its policies.
    let of_tables = caller.rules.relations.iter().filter_map(|(identity, controls)| {
        controls.clauses().find(reads_it).filter(|_| environment.name_of(identity, &Name::new("", "")).is_ok())
    });
    if let Some((kind, own, _)) = of_tables.chain(masks.filter(reads_it)).next() {
        return Err(refusal(&format!("{kind} {own}")).with_hint("Drop that first."));
    }
    let views = state
        .relations
        .iter()
        .filter(|(_, relation)| relation.definition().is_some_and(|view| reads_attached(&view.resolved_names, name)));
    let doomed = with_dependents(state, views.map(|(view, _)| view));
    if let Some(view) = doomed.last().filter(|_| !cascade) {
        return Err(refusal(view).with_hint("DETACH ... CASCADE drops it too. ATTACH OR REPLACE changes only the URL."));
    }
    check_not_read_by_policies(environment, &doomed, None)?;
    remove_relations(state, transaction, &doomed);
    [Key::Attachment(name), Key::AttachedUrl(name)].into_iter().for_each(|key| key.remove(transaction));
    Ok(Done { tag: "DETACH".into(), notices: doomed.iter().map(|view| format!("drop cascades to {view}")).collect() })
}
