# Every published AUC that the report shows, with its source. For any other, the report says "no source".
# All are test AUCs, except those of ATKT's Table 3, which are validation AUCs.
sources:
  gikt: "Yang et al. 2020, GIKT: A Graph-based Interaction Model for Knowledge Tracing"
  atkt: Guo et al. 2021, Enhancing Knowledge Tracing via Adversarial Training
  gikt_second_hand: a transcription of the GIKT paper's headline figures
  akt_second_hand: Ghosh et al. 2020 (AKT), as quoted in public repositories
  pykt_second_hand: the pyKT and simpleKT papers, as quoted in public repositories

# Display names, by id. A `label` in params.yaml takes precedence, and an id that is not listed is displayed as it is.
model_names:
  akt: AKT-NR
  akt_rasch: AKT-R
  akt_unfixed: AKT-NR replica
  atkt: ATKT
  atkt_released: ATKT replica
  best_lr: Best-LR
  bkt: BKT
  bkt_plus: BKT+
  das3h: DAS3H
  dimkt: DIMKT
  dkt: DKT
  dkt_forget: DKT-Forget
  dkt_plus: DKT+
  dkt_q: DKT-Q
  dkt_qs: DKT-QS
  dkvmn: DKVMN
  folibikt: FoLiBiKT
  gakt: GAKT
  gikt: GIKT
  kqn: KQN
  ktm: KTM
  lpkt: LPKT
  qikt: QIKT
  rekt: ReKT
  saint: SAINT
  sakt: SAKT
  simplekt: simpleKT
  tally: Tally

dataset_names:
  assist09: ASSIST09
  assist09_akt: ASSIST09-AKT
  assist12: ASSIST12
  assist15: ASSIST15
  assist17: ASSIST17
  dbe_kt22: DBE-KT22
  ednet: EdNet
  statics11: Statics2011

# `counts` are those of the paper `source`. The other keys list sources of pipeline/sources.yaml, except `sample`:
#   subsets: the source holds only this part of the paper's data
#   fixed_folds: the source brings its own folds, so `split.seed` has no effect
#   caveats: shown under a table with a cell that is not applicable
#   sample: the paper drew this many students, and did not publish which
datasets:
  assist09:
    source: gikt
    counts: {students: 3852, questions: 17737, skills: 123, answers: 282619}
  assist12:
    source: gikt
    counts: {students: 27485, questions: 53065, skills: 265, answers: 2709436}
    subsets: {published: 20% subset}
    caveats:
      published: >-
        ASSIST12's published copy is a fifth of the students and has no question ids. For the full release, write
        “assist12: {source: release}” under datasets in params.yaml.
  ednet:
    source: gikt
    counts: {students: 5000, questions: 12161, skills: 189, answers: 676974}
    sample: 5000
  statics11:
    source: atkt
    counts: {students: 333, skills: 1223, answers: 189297}
    fixed_folds: [published]
  assist09_akt:
    source: atkt
    counts: {students: 4151, skills: 110, answers: 325637}
    fixed_folds: [published]
  assist15:
    source: atkt
    counts: {students: 19840, skills: 100, answers: 683801}
    fixed_folds: [published]
  assist17:
    source: atkt
    counts: {students: 1709, skills: 102, answers: 942816}
    fixed_folds: [published]

main_tables:
  gikt-table-2:
    title: GIKT's Table 2
    datasets: [assist09, assist12, ednet]
    models: [bkt, ktm, dkvmn, dkt, dkt_q, dkt_qs, gakt, gikt]
  atkt-table-2:
    title: ATKT's Table 2
    datasets: [statics11, assist09_akt, assist15, assist17]
    models: [bkt_plus, dkt, dkt_plus, dkvmn, sakt, akt, akt_rasch, atkt]

# Each compares two variants of an ablation table of params.yaml. The report computes the verdicts.
claims:
  - {claim: GIKT's graph layers help, model: gikt, table: layers, with_part: 3 layers, without: 0 layers}
  - {claim: GIKT's recap helps, model: gikt, table: interaction, with_part: GIKT, without: RH}
  - {claim: GIKT's related skills help, model: gikt, table: interaction, with_part: GIKT, without: RS}
  - {claim: GIKT's attention helps, model: gikt, table: interaction, with_part: GIKT, without: RA}
  - {claim: ATKT's attention helps, model: atkt, table: attention, with_part: with attention, without: without attention}
  - {claim: ATKT's adversarial step helps, model: atkt, table: adversarial, with_part: with AT, without: without AT}

# In a block, each row lists one AUC per dataset; null where the source has none.
main:
  - source: gikt
    where: Table 2
    datasets: [assist09, assist12, ednet]
    rows:
      bkt: [0.6571, 0.6204, 0.6027]
      ktm: [0.7169, 0.6788, 0.6888]
      dkvmn: [0.7550, 0.7283, 0.6967]
      dkt: [0.7561, 0.7286, 0.6822]
      dkt_q: [0.7328, 0.7621, 0.7285]
      dkt_qs: [0.7715, 0.7582, 0.7428]
      gakt: [0.7684, 0.7652, 0.7281]
  - source: gikt_second_hand
    where: Table 2
    second_hand: true
    datasets: [assist09, assist12, ednet]
    rows:
      gikt: [0.7896, 0.7754, 0.7523]
  - source: atkt
    where: Table 2
    approximate: true
    datasets: &akt_sets [statics11, assist09_akt, assist15, assist17]
    rows:
      bkt_plus: [0.75, 0.69, null, null]
  - source: atkt
    where: Table 2
    datasets: *akt_sets
    rows:
      dkt: [0.8233, 0.8170, 0.7310, 0.7263]
      dkt_plus: [0.8301, 0.8024, 0.7313, 0.7124]
      dkvmn: [0.8195, 0.8093, 0.7276, 0.7073]
      sakt: [0.8029, 0.7520, 0.7212, 0.6569]
      akt: [0.8265, 0.8169, 0.7828, 0.7282]
      atkt: [0.8325, 0.8244, 0.8045, 0.7297]
  - source: akt_second_hand
    where: AKT-R, before the authors' fix
    second_hand: true
    datasets: [assist09_akt, assist17]
    rows:
      akt_rasch: [0.8346, 0.7702]

# Causal models with one row per answer, on pyKT's own split. Its AKT is the Rasch form where there are
# question ids.
leak_free:
  - source: pykt_second_hand
    where: main tables
    second_hand: true
    datasets: [assist09_akt, assist15]
    rows:
      dkt: [0.7541, 0.7271]
      dkt_plus: [0.7547, null]
      dkvmn: [0.7473, 0.7227]
      sakt: [0.7246, 0.7114]
      akt: [null, 0.7281]
      akt_rasch: [0.7853, null]
      simplekt: [0.7744, null]

# By model, then by the table's name in params.yaml. Rows are named as the variants there.
ablations:
  gikt:
    layers:
      - source: gikt
        where: Table 3
        datasets: &gikt_sets [assist09, assist12, ednet]
        rows:
          0 layers: [0.7843, 0.7738, 0.7438]
          1 layer: [0.7844, 0.7710, 0.7432]
          2 layers: [0.7894, 0.7736, 0.7466]
      - source: gikt_second_hand
        where: Table 3
        second_hand: true
        datasets: *gikt_sets
        rows:
          3 layers: [0.7896, 0.7754, 0.7523]
    interaction:
      - source: gikt
        where: Table 4
        datasets: *gikt_sets
        rows:
          RHS: [0.7814, 0.7672, 0.7420]
          RH: [0.7808, 0.7703, 0.7463]
          RS: [0.7864, 0.7754, 0.7428]
          RA: [0.7856, 0.7711, 0.7500]
      - source: gikt_second_hand
        where: Table 4
        second_hand: true
        datasets: *gikt_sets
        rows:
          GIKT: [0.7896, 0.7754, 0.7523]
    recap:
      - source: gikt
        where: Table 5
        datasets: *gikt_sets
        rows:
          HS: [0.7788, 0.7672, 0.7364]
          SS: [0.7743, 0.7683, 0.7417]
  atkt:
    adversarial:
      - source: atkt
        where: Table 4
        datasets: *akt_sets
        rows:
          without AT: [0.8317, 0.8230, 0.7788, 0.7224]
          with AT: [0.8325, 0.8244, 0.8045, 0.7297]
    attention:
      - source: atkt
        where: Table 5
        datasets: *akt_sets
        rows:
          without attention: [0.8294, 0.8167, 0.7282, 0.7222]
          with attention: [0.8317, 0.8230, 0.7788, 0.7224]
    grid:
      - source: atkt
        where: Table 3
        datasets: *akt_sets
        rows:
          epsilon=1 beta=0: [0.8316, 0.8235, 0.7792, 0.7228]
          epsilon=1 beta=0.2: [0.8318, 0.8233, 0.7841, 0.7236]
          epsilon=1 beta=0.5: [0.8319, 0.8244, 0.7842, 0.7235]
          epsilon=1 beta=1: [0.8323, 0.8243, 0.7879, 0.7241]
          epsilon=1 beta=2: [0.8324, 0.8244, 0.7888, 0.7244]
          epsilon=5 beta=0: [0.8316, 0.8235, 0.7792, 0.7228]
          epsilon=5 beta=0.2: [0.8324, 0.8242, 0.7863, 0.7249]
          epsilon=5 beta=0.5: [0.8322, 0.8249, 0.7912, 0.7265]
          epsilon=5 beta=1: [0.8322, 0.8246, 0.7966, 0.7270]
          epsilon=5 beta=2: [0.8317, 0.8245, 0.7939, 0.7282]
          epsilon=10 beta=0: [0.8316, 0.8235, 0.7792, 0.7228]
          epsilon=10 beta=0.2: [0.8327, 0.8251, 0.7885, 0.7262]
          epsilon=10 beta=0.5: [0.8318, 0.8243, 0.7924, 0.7273]
          epsilon=10 beta=1: [0.8309, 0.8244, 0.8004, 0.7293]
          epsilon=10 beta=2: [0.8295, 0.8217, 0.7975, 0.7294]
          epsilon=12 beta=0: [0.8316, 0.8235, 0.7792, 0.7228]
          epsilon=12 beta=0.2: [0.8327, 0.8249, 0.7906, 0.7262]
          epsilon=12 beta=0.5: [0.8315, 0.8245, 0.7971, 0.7281]
          epsilon=12 beta=1: [0.8303, 0.8238, 0.8001, 0.7297]
          epsilon=12 beta=2: [0.8282, 0.8196, 0.7971, 0.7291]
          epsilon=15 beta=0: [0.8316, 0.8235, 0.7792, 0.7228]
          epsilon=15 beta=0.2: [0.8324, 0.8248, 0.7912, 0.7267]
          epsilon=15 beta=0.5: [0.8313, 0.8249, 0.7994, 0.7289]
          epsilon=15 beta=1: [0.8291, 0.8227, 0.8053, 0.7297]
          epsilon=15 beta=2: [0.8270, 0.8185, 0.7995, 0.7280]
