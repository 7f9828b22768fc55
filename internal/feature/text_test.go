package feature

import (
	"fmt"
	"slices"
	"strings"
	"testing"
	"unicode"

	"github.com/zeebo/xxh3"
	"golang.org/x/text/unicode/norm"
	"pgregory.net/rapid"

	"github.com/gradmesh/gradmesh/internal/data"
)

// ids encodes a cell of a column whose every setting is given.
func ids(c Column, cell string) (got []uint64, cut int, err error) {
	c.Name = "x"
	e, err := newEncoder(fitted{Spec: Spec{Task: Ranking, Columns: []Column{c}}, Stats: make([]stats, 1)})
	if err != nil {
		return nil, 0, err
	}
	binding, _ := e.Bind(&data.Header{Columns: []data.Column{{Name: "x"}}}, Training)
	record, err := e.AppendRecord(nil, binding, new(data.NewRow([]string{cell})))
	if err != nil {
		return nil, 0, err
	}
	var b Batch
	e.Reset(&b)
	err = e.Gather(&b, [][]byte{record})
	return b.Columns[0].IDs, e.Cut(record), err
}

var wholeText = Column{Kind: Text, MaxLength: MaxLength, Keep: KeepFirst}

func TestTextSplitsIntoWordsAndMarks(t *testing.T) {
	long := strings.Repeat("aé", 100)
	for text, want := range map[string]string{
		"Hello,  World!!":              "hello , world ! !",
		"Don’t “go”\tto\nB2B_x":        `don ' t " go " to b2b _ x`,
		"£1.50…":                       "£ 1 . 50 …",
		"CAFE\u0301 Café J\u030c":      "café café ǰ",
		"ΟΔΟΣ οδος ПРИВЕТ İzmir":       "οδοσ οδοσ привет izmir",
		"नमस्ते दुनिया।":               "नमस्ते दुनिया ।",
		"\u200fمَرحبا، می\u200cروم":    "مَرحبا ، میروم",
		"我爱Go语言。ラーメン":                  "我 爱 go 语 言 。 ラ ー メ ン",
		"น้ำดี":                        "น้ ำ ดี",
		"\u1112\u1161\u11ab국 사람":       "한국 사람",
		"ＷＩＮ！１０":                       "win ! 10",
		"ok👍🏽👍❤\ufe0fok":               "ok 👍🏽 👍 ❤ ok",
		"👩\u200d💻👩💻🇩🇪🇫🇷":               "👩💻 👩 💻 🇩🇪 🇫🇷",
		"co\u00adop a\u200bb c\u00a0d": "coop a b c d",
		"\u0301a \x00":                 "\u0301 a",
		"a\U0001faffb\U0002ee5e\u1c89": "a \U0001faff b \U0002ee5e \u1c89", // none is in Unicode 15
		"NA":                           "na",
		"?":                            "?",
		"null":                         "null",
		`\N`:                           "",
		"":                             "",
		long:                           long,
	} {
		var hashes []uint64
		for _, token := range strings.Fields(want) {
			hashes = append(hashes, xxh3.HashString(token))
		}
		if got, _, err := ids(wholeText, text); err != nil || !slices.Equal(got, hashes) {
			t.Errorf("%q gives %d ids, not those of %q (%v)", text, len(got), want, err)
		}
	}
	if _, _, err := ids(Column{Kind: Text, MaxLength: 1, Keep: KeepFirst}, "a b c caf\xe9"); err == nil {
		t.Error("Latin-1 is accepted")
	}
}

// If a new Go breaks this, pin in classify what it changed. Saved models depend on it.
func TestTheRolesOfCharactersAreFrozen(t *testing.T) {
	h := xxh3.New()
	var entry []byte
	for r := range rune(unicode.MaxRune + 1) {
		is, stands := classify(r)
		entry = le.AppendUint32(append(entry[:0], byte(is)), uint32(stands))
		_, _ = h.Write(entry)
	}
	if got := fmt.Sprintf("%016x", h.Sum64()); got != "c0ff9f6b672a53d2" {
		t.Errorf("the roles hash to %s", got)
	}
}

func TestTextIsTheSameHoweverItIsComposedOrJoined(t *testing.T) {
	text := rapid.OneOf(rapid.String(), rapid.StringOf(rapid.RuneFrom([]rune("aÉİ, \u0307\u0323가語👍\u200d🇩"))))
	rapid.Check(t, func(t *rapid.T) {
		a, b := "x"+text.Draw(t, "a"), text.Draw(t, "b")+"x"
		first, _, _ := ids(wholeText, a)
		second, _, _ := ids(wholeText, b)
		both, _, err := ids(wholeText, norm.NFD.String(a+" "+b))
		if err != nil || !slices.Equal(both, append(first, second...)) {
			t.Fatalf("%v and %v, but %v (%v)", first, second, both, err)
		}
	})
}

func BenchmarkText(b *testing.B) {
	for name, text := range map[string]string{"ascii": "Free entry in 2 a wkly comp, to win! ", "other": "Привет, café 我爱语言 👍 "} {
		b.Run(name, func(b *testing.B) {
			cell, record := []byte(strings.Repeat(text, 4)), []byte(nil)
			b.SetBytes(int64(len(cell)))
			b.ReportAllocs()
			for b.Loop() {
				record, _, _ = wholeText.appendOrdered(record[:0], cell)
			}
		})
	}
}
