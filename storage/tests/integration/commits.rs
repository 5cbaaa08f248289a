use tarn_storage::*;

use crate::support::*;

async fn keys(warehouse: &Warehouse) -> Vec<i64> {
    contents(&current(warehouse).await).await.concat().into_iter().map(|(key, _)| key).collect()
}

#[tokio::test(flavor = "multi_thread")]
async fn racing_appends_all_land_once() {
    let folder = tempfile::tempdir().unwrap();
    let first = Warehouse::open(folder.path()).unwrap();
    create_plain(&first, []).await;
    let writers = (0..4).map(|writer| {
        // A handle of its own shares no lock with the others, like another process.
        let warehouse = Warehouse::open(folder.path()).unwrap();
        tokio::spawn(async move {
            let mut stale = Vec::new();
            for key in writer * 5..writer * 5 + 5 {
                stale.push(appending(&warehouse, [key]).await);
            }
            for transaction in stale {
                commit(&transaction).await.unwrap();
            }
        })
    });
    futures::future::try_join_all(writers.collect::<Vec<_>>()).await.unwrap();
    let mut found = keys(&first).await;
    found.sort();
    assert_eq!(found, (0..20).collect::<Vec<_>>());
}

#[tokio::test]
async fn the_catalog_after_a_commit_is_what_a_new_reader_finds() {
    let folder = tempfile::tempdir().unwrap();
    let [ours, theirs] = [(); 2].map(|()| Warehouse::open(folder.path()).unwrap());
    create_plain(&ours, [1]).await;
    for (round, others_write) in [false, true, false].into_iter().enumerate() {
        let mut transaction = appending(&ours, [2]).await;
        transaction.put_external(Name::new("public", format!("ours {round}")), "somewhere".into());
        let ready = transaction.rebase().await.unwrap();
        if others_write {
            let mut other = theirs.begin_statement().await.unwrap();
            other.put_external(Name::new("public", "theirs"), "elsewhere".into());
            commit(&other).await.unwrap();
        }
        assert_eq!(ready.publish().await.unwrap(), Outcome::Committed);
        assert_eq!(ours.catalog().await.unwrap(), theirs.catalog().await.unwrap());
    }
    let mut dropping = ours.begin_statement().await.unwrap();
    dropping.drop_relation(&name());
    commit(&dropping).await.unwrap();
    assert_eq!(ours.catalog().await.unwrap(), theirs.catalog().await.unwrap());
    assert_eq!(ours.catalog().await.unwrap().relations.len(), 4);
}

#[tokio::test]
async fn rows_for_a_dropped_table_do_not_reach_its_successor() {
    let folder = tempfile::tempdir().unwrap();
    let warehouse = Warehouse::open(folder.path()).unwrap();
    create_plain(&warehouse, [1]).await;
    let (late, mut dropping) = (appending(&warehouse, [2]).await, warehouse.begin_statement().await.unwrap());
    dropping.drop_relation(&name());
    commit(&dropping).await.unwrap();
    create_plain(&warehouse, [3]).await;
    assert!(matches!(commit(&late).await, Err(Error::Conflict(_))));
    assert_eq!(keys(&warehouse).await, [3]);
}

#[tokio::test]
async fn a_commit_is_all_or_nothing() {
    let folder = tempfile::tempdir().unwrap();
    let warehouse = Warehouse::open(folder.path()).unwrap();
    create_plain(&warehouse, [1]).await;
    let before = warehouse.catalog().await.unwrap();
    let mut transaction = appending(&warehouse, [2]).await;
    transaction.create_schema("fresh");
    transaction.drop_schema("public");
    assert_eq!(transaction.rebase().await.unwrap().publish().await.unwrap(), Outcome::Conflicted);
    assert_eq!(warehouse.catalog().await.unwrap(), before);
}

#[tokio::test]
async fn unknown_metadata_survives_a_commit() {
    let folder = tempfile::tempdir().unwrap();
    let warehouse = Warehouse::open(folder.path()).unwrap();
    create_plain(&warehouse, [1]).await;
    let read = |location: &str| {
        serde_json::from_slice::<serde_json::Value>(&std::fs::read(location.trim_start_matches("file://")).unwrap())
            .unwrap()
    };
    let location = metadata_location(&warehouse).await;
    let mut metadata = read(&location);
    metadata["from-the-future"] = 1.into();
    metadata["snapshots"][0]["from-the-future"] = 2.into();
    std::fs::write(location.trim_start_matches("file://"), metadata.to_string()).unwrap();

    let reopened = Warehouse::open(folder.path()).unwrap();
    commit(&appending(&reopened, [2]).await).await.unwrap();
    let metadata = read(&metadata_location(&reopened).await);
    assert_eq!((&metadata["from-the-future"], &metadata["snapshots"][0]["from-the-future"]), (&1.into(), &2.into()));
    assert_eq!(metadata["snapshots"][1]["parent-snapshot-id"], metadata["snapshots"][0]["snapshot-id"]);
}

#[tokio::test]
async fn a_copied_warehouse_never_touches_the_original() {
    let (original, copy) = (tempfile::tempdir().unwrap(), tempfile::tempdir().unwrap());
    create_plain(&Warehouse::open(original.path()).unwrap(), [1]).await;
    let before = files_under(original.path());
    for file in &before {
        let target = copy.path().join(file.strip_prefix(original.path()).unwrap());
        std::fs::create_dir_all(target.parent().unwrap()).unwrap();
        std::fs::copy(file, target).unwrap();
    }
    let warehouse = Warehouse::open(copy.path()).unwrap();
    commit(&appending(&warehouse, [2]).await).await.unwrap();
    assert_eq!(files_under(original.path()), before);
    drop(original);
    assert_eq!(keys(&Warehouse::open(copy.path()).unwrap()).await, [1, 2]);
}

#[tokio::test]
async fn a_manifest_or_list_cut_anywhere_is_an_error() {
    let folder = tempfile::tempdir().unwrap();
    create_plain(&Warehouse::open(folder.path()).unwrap(), [1]).await;
    for path in
        files_under(folder.path()).iter().filter(|path| path.extension().is_some_and(|extension| extension == "avro"))
    {
        let whole = std::fs::read(path).unwrap();
        // The end of the header is the one place where a cut leaves a valid Avro file.
        let marker = &whole[whole.len() - 16..];
        let header_end = whole.windows(16).position(|window| window == marker).unwrap() + 16;
        for length in [0, 10, header_end, header_end + 3, whole.len() - 1] {
            std::fs::write(path, &whole[..length]).unwrap();
            let result = current(&Warehouse::open(folder.path()).unwrap()).await.plan(&Predicate::TRUE).await;
            assert!(matches!(result, Err(Error::Corrupt { .. })), "{path:?} at {length}: {result:?}");
        }
        std::fs::write(path, whole).unwrap();
    }
}

#[test]
fn a_newer_catalog_is_refused() {
    let folder = tempfile::tempdir().unwrap();
    drop(Warehouse::open(folder.path()).unwrap());
    rusqlite::Connection::open(folder.path().join("catalog.db"))
        .unwrap()
        .execute("UPDATE tarn_version SET version = 99", [])
        .unwrap();
    assert!(Warehouse::open(folder.path()).is_err_and(|error| error.to_string().contains("format version 99")));
}
