# Where each dataset comes from. `published` is a processed copy in a paper's repository; `release` is the
# publisher's raw file. `reader` is a function under knowtrace/data/readers, which gets the files in this order.
# A file without `url` must be downloaded manually. Where no hash is known, `rows` detects a truncated file.
publishers:
  assistments:
    page: https://sites.google.com/site/assistmentsdata
    terms: &assistments >-
      ASSISTments data is for research. Do not identify students, pass the data on or use it commercially.
      Cite Feng, Heffernan and Koedinger 2009.
  assistments2017:
    page: https://sites.google.com/view/assistmentsdatamining/dataset
    sign_up: true
    terms: *assistments
  datashop:
    page: https://pslcdatashop.web.cmu.edu/DatasetInfo?datasetId=507
    sign_up: true
    terms: Statics2011 is under DataShop's terms, for research. Do not identify students or pass the data on.
  ednet:
    page: https://github.com/riiid/ednet
    terms: EdNet is under CC BY-NC 4.0. Credit Riiid, and cite Choi et al. 2020 (arXiv:1912.03072).
  dbe_kt22:
    page: https://doi.org/10.26193/6DZWOH
    terms: >-
      DBE-KT22 is under the terms on its publisher's page: read them before use, and do not pass the data on.
      Cite Abdelrahman et al. 2022 (arXiv:2208.12651).

datasets:
  assist09:
    publisher: assistments
    min_answers: 3
    sources:
      published:
        reader: cokt:read_answers
        files:
          - name: kg_pk.edgelist
            size: 262656
            sha256: ba41a81809c8017cbae00ef15b88a185453f401d20db09307c4bde9a029b1cba
            url: https://raw.githubusercontent.com/john1226966735/CoKT/93f1c2f3cb26ef5ee59c747e3e458cf0bc70eeff/Data/ASSIST09/kg_pk.edgelist
          - name: train_ques.txt
            size: 1686118
            sha256: 6f27baadce7c776418a96a1de84dd8d1a25bec94cfe8feada120d6f085294df2
            url: https://raw.githubusercontent.com/john1226966735/CoKT/93f1c2f3cb26ef5ee59c747e3e458cf0bc70eeff/Data/ASSIST09/train_ques.txt
          - name: test_ques.txt
            size: 422500
            sha256: b934540d115cc425e40bfc14cddaf94e2188c73c9a04f89308766d11f17b8f79
            url: https://raw.githubusercontent.com/john1226966735/CoKT/93f1c2f3cb26ef5ee59c747e3e458cf0bc70eeff/Data/ASSIST09/test_ques.txt
      release:
        reader: assist09:read_answers
        files:
          - name: skill_builder_data_corrected_collapsed.csv
            size: 64412812
            sha256: 162ef8d2d28bcbfea6591a282994062bd8d5eaa00636544292a0d268dca6e5da
            url: https://drive.usercontent.google.com/download?id=1NNXHFRxcArrU0ZJSb9BIL56vmUt5FhlE&export=download&confirm=t
      release_corrected:
        reader: assist09:read_answers
        files:
          - name: skill_builder_data_corrected.csv
            size: 63455745
            sha256: 1aa296e00b6c88c4d6fad4ca2ae4866484d9fe5484f38f5c8c94dfc49f045e08
      release_original:
        reader: assist09:read_answers
        files:
          - name: skill_builder_data.csv
            size: 83201940
            sha256: f22e3fb7872c1784ce93b0f9ebabbe0cbcac4f896fd8b4a11667b9715d77dbdc
  assist12:
    publisher: assistments
    min_answers: 3
    sources:
      published:
        reader: rekt:read_answers
        files:
          - name: test_skill.txt
            size: 3989513
            sha256: 268325bc7b8ab2671f763a3d01e0b39376c8cdbf9e7f3126e3f80c0b869874f8
            url: https://raw.githubusercontent.com/dengjiw/Rekt/eac3f03d3c9ee28ddba2a980f0bad9234363e603/data/ASSIST12/test_skill.txt
      release:
        reader: assist12:read_answers
        files:
          - name: 2012-2013-data-with-predictions-4-final.zip
            size: 576365408
            sha256: 7bb18f932f97e63c2eb34bb869c44cd4f46f4adec4d7fe02298578dbba572445
            url: https://drive.usercontent.google.com/download?id=1cU6Ft4R3hLqA7G1rIGArVfelSZvc6RxY&export=download&confirm=t
  ednet:
    publisher: ednet
    min_answers: 3
    sources:
      published:
        reader: ssakt:read_answers
        files:
          - name: ednet_test.csv
            size: 2387928
            sha256: ff6a9f1904b896e6f9cbbd0103f7758f7b6fbd66726bf0232604100e6c09c97a
            url: https://raw.githubusercontent.com/zxlzxlzxlzxlzxl/SSAKT/7049ab90d5e5fa16f92d01ec2509cbb08f37e972/data/ednet/ednet_test.csv
          - name: ednet_valid1.csv
            size: 2212081
            sha256: fbdb0fe28c403e3414e949f073927dcf31879a246b7913b5463ab5145481304f
            url: https://raw.githubusercontent.com/zxlzxlzxlzxlzxl/SSAKT/7049ab90d5e5fa16f92d01ec2509cbb08f37e972/data/ednet/ednet_valid1.csv
          - name: ednet_valid2.csv
            size: 2568937
            sha256: 64c572b9c985cda8563ad47ce4545194af37198e2999e8d7113cc342df9e42ad
            url: https://raw.githubusercontent.com/zxlzxlzxlzxlzxl/SSAKT/7049ab90d5e5fa16f92d01ec2509cbb08f37e972/data/ednet/ednet_valid2.csv
          - name: ednet_valid3.csv
            size: 2131274
            sha256: ca007b396376f56e2f091ca11da4af566bce7ea6a4e9e943f41f7fc4e575d2dd
            url: https://raw.githubusercontent.com/zxlzxlzxlzxlzxl/SSAKT/7049ab90d5e5fa16f92d01ec2509cbb08f37e972/data/ednet/ednet_valid3.csv
          - name: ednet_valid4.csv
            size: 1862871
            sha256: c2d6d22118a7e1cd5d4ec2119311d3bfc93e42e846b9d1a6b64d41d1b4a94b49
            url: https://raw.githubusercontent.com/zxlzxlzxlzxlzxl/SSAKT/7049ab90d5e5fa16f92d01ec2509cbb08f37e972/data/ednet/ednet_valid4.csv
          - name: ednet_valid5.csv
            size: 2308535
            sha256: 7724dcfbeb5b22a150fdc190f41861fc787b8a4fb0128bffaa59d6eebfd2fbac
            url: https://raw.githubusercontent.com/zxlzxlzxlzxlzxl/SSAKT/7049ab90d5e5fa16f92d01ec2509cbb08f37e972/data/ednet/ednet_valid5.csv
          - name: skill_name_id
            size: 32837
            sha256: b5beae7813e8248765771e1bd3a39105d09b82a2377b3053337bce915f0b09dd
            url: https://raw.githubusercontent.com/zxlzxlzxlzxlzxl/SSAKT/7049ab90d5e5fa16f92d01ec2509cbb08f37e972/data/ednet/skill_name_id
          - name: problem_id_mapping
            size: 148985
            sha256: 46fd510a579524d917392e5405f8672badc36f0f983f6e73ea3cae8e072467fb
            url: https://raw.githubusercontent.com/zxlzxlzxlzxlzxl/SSAKT/7049ab90d5e5fa16f92d01ec2509cbb08f37e972/data/ednet/problem_id_mapping
      release:
        reader: ednet:read_answers
        files:
          - name: EdNet-KT1.zip
            size: 1201163816
            sha256: 0d13933f90201c5101c7fe8659e44474fa049e3fb93181a8ba6fb3e63267b535
            url: https://drive.usercontent.google.com/download?id=1AmGcOs5U31wIIqvthn9ARqJMrMTFTcaw&export=download&confirm=t
          - name: EdNet-Contents.zip
            size: 173976
            sha256: aa910a0436d9dbac0ba232f55e27b37ad8d39da285fcf15f1c1eb5d064be98e7
            url: https://drive.usercontent.google.com/download?id=117aYJAWG3GU48suS66NPaB82HwFj6xWS&export=download&confirm=t
  assist09_akt:
    publisher: assistments
    min_answers: 1
    sources:
      published:
        reader: akt_folds:read_merging_skills
        files:
          - name: assist2009_pid_test1.csv
            size: 627529
            sha256: 7a1cb2bc8045dbe1016253fdd1dc831b26580638e15a7b7b99c5d7c73d3c3915
            url: https://raw.githubusercontent.com/arghosh/AKT/01b7e8d7d7c862cabc9467108e3e7f2555653a88/data/assist2009_pid/assist2009_pid_test1.csv
          - name: assist2009_pid_test2.csv
            size: 630410
            sha256: 547c17ad179e850edc7a8a8a1e74a2e371e5eaeafcb2c375b7ae53248e733db0
            url: https://raw.githubusercontent.com/arghosh/AKT/01b7e8d7d7c862cabc9467108e3e7f2555653a88/data/assist2009_pid/assist2009_pid_test2.csv
          - name: assist2009_pid_test3.csv
            size: 703370
            sha256: deb07f638f84e391c170ca3bdc87eb07001c8034e6f5b87817876378b20ff3ee
            url: https://raw.githubusercontent.com/arghosh/AKT/01b7e8d7d7c862cabc9467108e3e7f2555653a88/data/assist2009_pid/assist2009_pid_test3.csv
          - name: assist2009_pid_test4.csv
            size: 682599
            sha256: b6a8edbe565cfae154ccae93584d69d7bd99a8341ac3e481ea1c569b9239ecc3
            url: https://raw.githubusercontent.com/arghosh/AKT/01b7e8d7d7c862cabc9467108e3e7f2555653a88/data/assist2009_pid/assist2009_pid_test4.csv
          - name: assist2009_pid_test5.csv
            size: 701760
            sha256: be0b93bd7f94c4d489f2950eb818d2a6d96ebd5ddb2342ee152695d504c40fa5
            url: https://raw.githubusercontent.com/arghosh/AKT/01b7e8d7d7c862cabc9467108e3e7f2555653a88/data/assist2009_pid/assist2009_pid_test5.csv
          - name: skill.json
            size: 3362
            sha256: f3a3e5e9d719c264b28a8bcedf5a7debfbf51f3c6c78db206175f0c443de6ccd
            url: https://raw.githubusercontent.com/arghosh/AKT/01b7e8d7d7c862cabc9467108e3e7f2555653a88/data/assist2009_pid/skill.json
      release:
        reader: assist09:read_named_skills
        files:
          - name: skill_builder_data_corrected.csv
            size: 63455745
            sha256: 1aa296e00b6c88c4d6fad4ca2ae4866484d9fe5484f38f5c8c94dfc49f045e08
  assist15:
    publisher: assistments
    min_answers: 1
    sources:
      published:
        reader: akt_folds:read_skills
        files:
          - name: assist2015_test1.csv
            size: 708671
            sha256: 7d3155b38d5753a111412467c7f7e00d66b2f56979393c948612e43a7b12ce49
            url: https://raw.githubusercontent.com/arghosh/AKT/01b7e8d7d7c862cabc9467108e3e7f2555653a88/data/assist2015/assist2015_test1.csv
          - name: assist2015_test2.csv
            size: 731542
            sha256: 042debf8136c6b9ff0f61dc44941bf4e804fdf35cf0ecb7bab59595a32be77dd
            url: https://raw.githubusercontent.com/arghosh/AKT/01b7e8d7d7c862cabc9467108e3e7f2555653a88/data/assist2015/assist2015_test2.csv
          - name: assist2015_test3.csv
            size: 708188
            sha256: df56f8dbd0f9315089006defdc6435a6ea045f4cf46591e56b4d058af63426e8
            url: https://raw.githubusercontent.com/arghosh/AKT/01b7e8d7d7c862cabc9467108e3e7f2555653a88/data/assist2015/assist2015_test3.csv
          - name: assist2015_test4.csv
            size: 692506
            sha256: 80cdfcfc11996ad88c37b335b4257ade2068545cea85629d48451c6aa03a3d42
            url: https://raw.githubusercontent.com/arghosh/AKT/01b7e8d7d7c862cabc9467108e3e7f2555653a88/data/assist2015/assist2015_test4.csv
          - name: assist2015_test5.csv
            size: 717818
            sha256: 6fa99680187ccdc8b220427e79eea3ab5bb9928e78d0db4987571c913e37323d
            url: https://raw.githubusercontent.com/arghosh/AKT/01b7e8d7d7c862cabc9467108e3e7f2555653a88/data/assist2015/assist2015_test5.csv
          - name: skill.json
            size: 1237
            sha256: b9b901c5553af57e236b8491fc6c2757c97b9a77e1daf855fff961bf63fef076
            url: https://raw.githubusercontent.com/arghosh/AKT/01b7e8d7d7c862cabc9467108e3e7f2555653a88/data/assist2015/skill.json
      release:
        reader: assist15:read_answers
        files:
          - name: 2015_100_skill_builders_main_problems.csv
            size: 18334729
            sha256: 75e1f46131d5897a388c82411bc3032279899cb1f1e66a9043354d41234407a0
            url: https://drive.usercontent.google.com/download?id=0B_hO8cnpcIMgUGZzRnh3bHJrSjQ&export=download&confirm=t
  assist17:
    publisher: assistments2017
    min_answers: 1
    sources:
      published:
        reader: akt_folds:read_questions
        files:
          - name: assist2017_pid_test1.csv
            size: 1842930
            sha256: 32d1580467edb4b87ec9773fada2e3439c820c0640d5e618a80f49b2a9bcd582
            url: https://raw.githubusercontent.com/arghosh/AKT/01b7e8d7d7c862cabc9467108e3e7f2555653a88/data/assist2017_pid/assist2017_pid_test1.csv
          - name: assist2017_pid_test2.csv
            size: 1737844
            sha256: c40e2eb18e3079cedc92af1a0a9eeceebd3a5d43fc9da4df8f16009e96197857
            url: https://raw.githubusercontent.com/arghosh/AKT/01b7e8d7d7c862cabc9467108e3e7f2555653a88/data/assist2017_pid/assist2017_pid_test2.csv
          - name: assist2017_pid_test3.csv
            size: 1633238
            sha256: 504ce41c75545f2f43ea1a6c228ef032596a0d8bd3819fa013aab4c558d2c2a4
            url: https://raw.githubusercontent.com/arghosh/AKT/01b7e8d7d7c862cabc9467108e3e7f2555653a88/data/assist2017_pid/assist2017_pid_test3.csv
          - name: assist2017_pid_test4.csv
            size: 1665580
            sha256: fe758a0e545eb51594e5ee8cee01ae1898d7f3a8ef5f87c86df4bacfa6ea8800
            url: https://raw.githubusercontent.com/arghosh/AKT/01b7e8d7d7c862cabc9467108e3e7f2555653a88/data/assist2017_pid/assist2017_pid_test4.csv
          - name: assist2017_pid_test5.csv
            size: 1652234
            sha256: 7659d973bf2517105070b573444d39e7899323fee28cf93bf3c921363eaedc5c
            url: https://raw.githubusercontent.com/arghosh/AKT/01b7e8d7d7c862cabc9467108e3e7f2555653a88/data/assist2017_pid/assist2017_pid_test5.csv
          - name: skill.json
            size: 2635
            sha256: 100e4c47b82a33582343998c5e245156ea2ab04ed4209aa34a6b2cb459be1ff1
            url: https://raw.githubusercontent.com/arghosh/AKT/01b7e8d7d7c862cabc9467108e3e7f2555653a88/data/assist2017_pid/skill.json
      release:
        reader: assist17:read_answers
        files:
          - name: anonymized_full_release_competition_dataset.csv
            size: 548528619
            rows: 942816
  statics11:
    publisher: datashop
    min_answers: 1
    sources:
      published:
        reader: akt_folds:read_items
        files:
          - name: statics_test1.csv
            size: 216904
            sha256: 2e3e30e98fe1b502345939bc83354f3dd86006b3deb227799da2772d963b1b3d
            url: https://raw.githubusercontent.com/arghosh/AKT/01b7e8d7d7c862cabc9467108e3e7f2555653a88/data/statics/statics_test1.csv
          - name: statics_test2.csv
            size: 274086
            sha256: 860acb365312bb0fda43f913edd31d1d2441681a82371af69abaaf1b7f18405f
            url: https://raw.githubusercontent.com/arghosh/AKT/01b7e8d7d7c862cabc9467108e3e7f2555653a88/data/statics/statics_test2.csv
          - name: statics_test3.csv
            size: 220916
            sha256: 5e7b4719b40b0fff2862412b01c7a462540f178baa380b4335b406aa7387be8c
            url: https://raw.githubusercontent.com/arghosh/AKT/01b7e8d7d7c862cabc9467108e3e7f2555653a88/data/statics/statics_test3.csv
          - name: statics_test4.csv
            size: 212322
            sha256: 99f42de6ec9a10132654a376cdd7778bba61efc299b58ee4d634a710f26d2fb5
            url: https://raw.githubusercontent.com/arghosh/AKT/01b7e8d7d7c862cabc9467108e3e7f2555653a88/data/statics/statics_test4.csv
          - name: statics_test5.csv
            size: 191234
            sha256: 9f99602c491ec01b1cb93912b6c5ce607883d446346bb1c6108647557bfc2cc9
            url: https://raw.githubusercontent.com/arghosh/AKT/01b7e8d7d7c862cabc9467108e3e7f2555653a88/data/statics/statics_test5.csv
          - name: qid_qname
            size: 47904
            sha256: 8c21cac69493f8af8238455965d00221379d07da88ab1c34913dd6e8672043e9
            url: https://raw.githubusercontent.com/JSLBen/Knowledge-Query-Network-for-Knowledge-Tracing/3241a2ab13aff7fa47d432ddee068fd9f900aaec/data/statics11/qid_qname
      release:
        reader: statics11:read_answers
        files:
          - name: AllData_student_step_2011F.csv
            rows: 194947
  dbe_kt22:
    publisher: dbe_kt22
    min_answers: 1
    sources:
      published:
        reader: pyedmine:read_answers
        files:
          - name: data.txt
            size: 2620397
            sha256: 0e17f5a529f688306b69f66f4fdd286c5013bf33f5d4aacc18e9c0543ee17ae6
            url: https://raw.githubusercontent.com/ZhijieXiong/pyedmine/7a40408765ba5286624b1d64e80ac0c797cc874a/data/dataset/dataset_preprocessed/DBE-KT22/data.txt
          - name: Q_table.npy
            size: 157856
            sha256: bdee3095cc58de8d2eabd483b1e7772d564be6d7f9549a3eede3f5681258a5ec
            url: https://raw.githubusercontent.com/ZhijieXiong/pyedmine/7a40408765ba5286624b1d64e80ac0c797cc874a/data/dataset/dataset_preprocessed/DBE-KT22/Q_table.npy
