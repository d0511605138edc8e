//! Gives things their names, when one may want the name that another has.

use std::collections::BTreeMap;

use xxhash_rust::xxh3::xxh3_64;

/// It is in the name of whatever has been moved out of another's way.
pub(crate) const ASIDE: &str = "_forebay_";

/// A name that nothing else has, within PostgreSQL's 63 bytes.
pub(crate) fn aside(name: &str, id: &str) -> String {
    format!("{}{ASIDE}{:08x}", &name[..name.floor_char_boundary(44)], xxh3_64(id.as_bytes()) as u32)
}

/// The renames, from and to, after which each id that is `held` has the name that is `wanted` for it.
/// No id that is not wanted keeps a name that is.
pub(crate) fn plan<'a>(
    held: &mut BTreeMap<u32, String>,
    wanted: impl Iterator<Item = (u32, &'a String)>,
) -> Vec<(String, String)> {
    let wanted: BTreeMap<_, _> = wanted.map(|(id, name)| (name, id)).collect();
    let mut renames = Vec::new();
    let mut rename =
        |name: &mut String, to: String| renames.push((std::mem::replace(name, to.clone()), to));
    for (id, name) in held.iter_mut() {
        if wanted.get(name).is_some_and(|wanter| wanter != id) {
            rename(name, aside(name, &id.to_string()));
        }
    }
    for (to, id) in wanted {
        if let Some(name) = held.get_mut(&id).filter(|name| *name != to) {
            rename(name, to.clone());
        }
    }
    renames
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn no_rename_takes_a_name_that_is_in_use() {
        let names = |pairs: &[(u32, &str)]| -> BTreeMap<_, _> {
            pairs.iter().map(|&(id, name)| (id, name.to_owned())).collect()
        };
        let mut held = names(&[(1, "a"), (2, "b"), (3, "c"), (4, "d"), (5, "e")]);
        let wanted = names(&[(1, "b"), (2, "a"), (4, "d"), (5, "f"), (6, "c")]);
        let mut taken: Vec<_> = held.values().cloned().collect();
        for (from, to) in plan(&mut held, wanted.iter().map(|(id, name)| (*id, name))) {
            assert!(!taken.contains(&to), "{to} is taken");
            *taken.iter_mut().find(|name| **name == from).unwrap() = to;
        }
        assert_eq!(taken, ["b", "a", &aside("c", "3"), "d", "f"]);
        assert!(held.values().eq(&taken));
    }
}
