import polars as pl
import pytest

from surgewatch import InputError
from surgewatch.inputs.tables.labels import Kind, Labels

KINDS = {
    Kind.BENIGN: ["BENIGN", " Benign", "normal", "Benign traffic", "0", "0.0"],
    Kind.ATTACK: [
        *["DrDoS_DNS", "Syn", "UDP-lag", "UDPLag", "WebDDoS", "Portmap", "TFTP", "DDoS", "1"],
        *["DoS slowloris", "DDOS attack-LOIC-UDP", "DoS attacks-SlowHTTPTest", "syn_flood"],
        *["DDoSAttack", "DrDoSNTP", "SYN attack", "Node flood"],
    ],
    Kind.LEFT_OUT: [
        *["PortScan", "Bot", "Web Attack - XSS", "Heartbleed", "SSH-Patator", "Infilteration"],
        *["DoS Hulk - Attempted", "Non-DDoS", "No Label", "NeedManualLabel", None, "Windows"],
        *["BENIGN (no flood)", "clean_no_dos", "anti-ddos", "normal DoS"],
    ],
}


def encoded(names, **chosen):
    labels = Labels(**chosen)
    return labels, labels.kinds(labels.encode(pl.Series(names, dtype=pl.String), "t")).tolist()


@pytest.mark.parametrize("kind", KINDS)
def test_labels_of_the_public_data_sets(kind):
    assert set(encoded(KINDS[kind])[1]) == {kind}


def test_spellings_of_one_label_are_counted_together():
    counts = encoded(["UDP-lag", "BENIGN", "UDPLag", "benign", "Bot"])[0].counts()
    assert [(c.label, c.rows) for c in counts] == [("BENIGN", 2), ("UDP-lag", 2), ("Bot", 1)]


def test_the_user_has_the_last_word():
    assert encoded(["Bot", "Syn"], benign=["syn"], attack="bot")[1] == [1, 0]


@pytest.mark.parametrize(
    ("names", "chosen", "message"),
    [
        (["0", "1", "2"], {}, "class numbers"),
        (["Bot", "No Label"], {}, "no label means benign"),
        (["BENIGN"], {"attack": ["Bots"]}, "no row has the label 'bots'"),
    ],
)
def test_labels_that_cannot_be_meant_are_refused(names, chosen, message):
    with pytest.raises(InputError, match=message):
        encoded(names, **chosen)[0].check()
