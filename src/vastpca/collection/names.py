"""What the name of a row or a column suggests. A name is one clue, and the guard needs two."""

import re
from collections import Counter, defaultdict
from collections.abc import Sequence
from functools import lru_cache
from itertools import pairwise
from typing import NamedTuple

import pandas as pd


def _set(words: str) -> frozenset[str]:
    return frozenset(words.split())


P_VALUES = _set("pval pvals pvalue pvalues padj adjp qval qvalue fdr fwer detection detp prob pep")
CENTRES = _set("mean avg ave average median total totals sum basemean aveexpr")
SPREADS = _set("sd std stdev stddev stderr se sem var variance deviation cv iqr mad range error")
EXTREMES = _set("min max minimum maximum")
SUMMARIES = CENTRES | SPREADS | EXTREMES
TESTS = _set("fc lfc logfc fold foldchange stat statistic score lr wald dispersion logcpm rank")
DESCRIPTIONS = _set(
    "start end stop length len width pos position gc chr chrom chromosome strand tss mapinfo exons "
    "coordinate m/z mz rt mass weight entrez id detected"
)
STATISTICS = P_VALUES | SUMMARIES | TESTS | DESCRIPTIONS
LETTERS = _set("p q t z f b")  # limma's and edgeR's statistics, but samples have such names too
COUNTS = _set("count counts reads numreads readcount")
MEASURES = COUNTS | _set(
    "tpm fpkm rpkm cpm rpm intensity lfq ibaq signal beta peptides abundance area raw norm "
    "normalized normalised ratio methylated unmethylated coverage"
)
QUALITIES = SPREADS | EXTREMES | _set("nbeads beads narrays flag flags call weight weights")
_QUANTITIES = (MEASURES | P_VALUES) - {"norm", "beta", "raw"}  # those can be in a sample's name
COVARIATES = _set(
    "age sex gender batch weight bmi height dose time timepoint day days week weeks month months "
    "year years plate lane run rin pmi group class label target status stage grade site replicate "
    "rep cluster condition treatment outcome survival event diagnosis phenotype cage litter"
)
FILLERS = _set(
    "gene transcript tx exon base log adj adjusted value val expr expression row all grand of at "
    "percent pct content effective eff standard dev change n num bp est expected read 2 10"
)

# What htseq-count, STAR and featureCounts call the reads that they gave to no feature.
_UNCOUNTED = (
    "no_feature ambiguous too_low_aQual not_aligned alignment_not_unique unmapped multimapping "
    "noFeature Unassigned_Unmapped Unassigned_MultiMapping Unassigned_NoFeatures "
    "Unassigned_Ambiguity"
)
COUNTERS = frozenset(
    spell(prefix + name)
    for name in _UNCOUNTED.split()
    for prefix in ("", "_", "__", "X__", "N_", "N.", "N-")
    for spell in (str, str.lower, str.upper)
)
COUNTER_PREFIXES = ("__", "X__", "Unassigned_")  # of the others that those programs may add

_KNOWN = STATISTICS | MEASURES | QUALITIES | COVARIATES | FILLERS
_WORD = re.compile(r"iBAQ|m/z|[A-Z]+(?![a-z])|[A-Z]?[a-z]+|\d+|[^\W\d_]+")
_DIGITS = re.compile(r"\d+")


@lru_cache(maxsize=4096)
def words(name: str) -> frozenset[str]:
    """In lower case: log2FoldChange has log, 2, fold and change, and TXSTART has tx and start."""
    return frozenset(part for word in _WORD.findall(name) for part in _parts(word.lower()))


@lru_cache(maxsize=4096)
def _parts(word: str) -> tuple[str, ...]:
    splits = ((word[:n], word[n:]) for n in range(2, len(word) - 1) if word not in _KNOWN)
    return next((pair for pair in splits if _KNOWN.issuperset(pair)), (word,))


def is_numbered(name: str) -> bool:
    return name[-1:].isdecimal()


def is_only(name: str, vocabulary: frozenset[str]) -> bool:
    """Whether the whole name is made of such words, as `gene_start` is, but not `GC_1`."""
    found = words(name)
    known = found - FILLERS <= vocabulary | LETTERS and not is_numbered(name)
    return known and bool(found & vocabulary or (found & LETTERS and found & FILLERS))


def skeleton(name: str) -> str:
    return _DIGITS.sub("#", name)


def follow_pattern(names: Sequence[str]) -> list[bool]:
    """Which names are like others but for their numbers, or end in a number as most do."""
    skeletons = list(map(skeleton, names))
    counts = Counter(skeletons)
    most_numbered = 2 * sum(map(is_numbered, names)) >= len(names)
    return [
        counts[key] > 1 or (most_numbered and is_numbered(name))
        for name, key in zip(names, skeletons, strict=True)
    ]


class Family(NamedTuple):
    """Names that are `before + stem + after`, such as the intensity of each sample."""

    before: str
    after: str
    members: dict[str, int]  # the position of each stem's name

    @property
    def words(self) -> frozenset[str]:
        return words(f"{self.before} {self.after}")


def families(names: Sequence[str]) -> list[Family]:
    """The two or more families with the same stems that cover most names, if there are any."""
    found: dict[tuple[str, str], dict[str, int]] = defaultdict(dict)
    for position, name in enumerate(names):
        spans = [word.span() for word in _WORD.finditer(name)]
        for (_, end), (start, _) in pairwise(spans):
            found[name[:start], ""][name[start:]] = position
            found["", name[end:]][name[:end]] = position
    alike: dict[frozenset[str], list[Family]] = defaultdict(list)
    named = []
    for (before, after), members in found.items():
        if len(members) < 2:
            continue
        # A stem names a sample, so it does not say what was measured.
        members = {stem: n for stem, n in members.items() if not words(stem) & _QUANTITIES}
        if len(members) > 1:
            alike[frozenset(members)].append(family := Family(before, after, members))
            if family.words & MEASURES and is_only(before + after, MEASURES | STATISTICS):
                named.append(family)
    bare = {name: position for position, name in enumerate(names)}
    for stems, group in alike.items():
        if stems <= bare.keys():
            group.insert(0, Family("", "", {stem: bare[stem] for stem in group[0].members}))
    # Families such as *_1 and *_2 are replicates. Named measures need not have every sample.
    groups = [g for g in alike.values() if len({skeleton(f"{f.before}*{f.after}") for f in g}) > 1]
    if len(named) > 1 and named[0].members.keys() & named[1].members.keys():
        groups.append(named)
    return max(groups, key=lambda g: (sum(len(f.members) for f in g), -len(g)), default=[])


class Look(NamedTuple):
    what: str
    of_samples: bool
    is_sure: bool
    example: str


_FEATURE_ACCESSION = re.compile(
    r"(ENS[A-Z]*[GTPE]\d{6,}|ILMN_\d+|cg\d{8}|\w+_(at|st)$|[NX][MRP]_\d{5,}|rs\d{3,}|A_\d\d_P\d+"
    r"|AT[1-5CM]G\d{5}|FB(gn|tr)\d{7}|WBGene\d{8}|Y[A-P][LR]\d{3}[WC]|[a-z]{3}-(miR|mir|let)-"
    r"|[OPQ]\d[A-Z\d]{3}\d(-\d+)?(;|$)|chr\w{1,2}[:_-]\d{4,}|TRINITY_|MSTRG\.|XLOC_)"
)
_SAMPLE_ACCESSION = re.compile(
    r"GSM\d+|[SED]R[RXS]\d{5,}|SAM[NED][A-Z]?\d{5,}|(TCGA|GTEX|TARGET)[-.]|ACH[-.]\d{6}"
    r"|(.*[-_:.])?[ACGT]{12,}|.*\.(?i:cel|bam|idat)(\.gz)?$"
)
# The large families of human and mouse genes, which any long list of symbols has many of.
_GENE_FAMILY = re.compile(
    r"(?i)(ZNF|ZFP|TMEM|CCDC|LINC|LOC|OLFR|KIAA|MRP[LS]|RP[LS]|KRT|TRIM|USP|RAB)\d+"
    r"|(SLC|CYP|COL|OR|FAM|ATP)\d+[A-Z]\d*|C\d+orf\d+|ABC[A-G]\d+|\w+Rik$"
)
_SYMBOL = re.compile(r"[A-Z]([A-Z]{1,6}|[a-z]{2,6})\d{0,3}[A-Za-z]?\d?$")
_FEATURE_WORDS = _set("g gene f feature v var probe snp otu asv peak protein")
_SAMPLE_WORDS = _set("s sample patient subject donor cell rep ctrl control wt ko tumor normal")
_EXAMINED = 200
NUMBERED_FEATURES = "numbered features"


def look_of(labels: pd.Index) -> Look | None:
    """What the ids of an axis look like, if anything."""
    some = list(map(str, labels[:: 1 + len(labels) // _EXAMINED].tolist()))
    for pattern, least, what, of_samples in (
        (_FEATURE_ACCESSION, len(some) / 2, "ids of genes or probes", False),
        (_SAMPLE_ACCESSION, len(some) / 2, "ids of samples", True),
        (_GENE_FAMILY, max(4, len(some) / 25), "gene symbols", False),
    ):
        found = list(filter(pattern.match, some))
        # One family alone could be a series of samples, such as RAB1, RAB2.
        is_varied = pattern is not _GENE_FAMILY or len(set(map(skeleton, found))) > 2
        if len(found) >= least and is_varied:
            return Look(what, of_samples, True, found[0])
    if len(counters := COUNTERS.intersection([*labels[:5].tolist(), *labels[-5:].tolist()])) > 1:
        return Look("the read counters of a table of genes", False, True, min(counters))
    if len(measured := [name for name in some if words(name) & P_VALUES]) > 1:
        return Look("p-values among samples", True, False, measured[0])
    stems = set(map(skeleton, some))
    if 2 * len(stems) <= len(some):
        vocabulary = frozenset().union(*map(words, stems))
        if vocabulary and vocabulary <= _FEATURE_WORDS:
            return Look(NUMBERED_FEATURES, False, False, some[0])
        if vocabulary & _SAMPLE_WORDS or 1 < len(stems) <= 12:
            return Look("numbered samples", True, False, some[0])
    elif len(some) >= 10 and sum(bool(_SYMBOL.match(name)) for name in some) >= 0.8 * len(some):
        is_coded = sum(map(is_numbered, some)) >= len(some) / 3
        return Look("gene symbols", False, False, some[0]) if is_coded else None
    return None
