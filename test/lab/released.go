package lab

// releasedCommit is the version that users upgrade from. test/setup.sh builds it.
const releasedCommit = "454aaa5"

// Released returns the path of the released lbctl, for a Node's Program.
func (l *Lab) Released() string {
	l.T.Helper()
	path := binary("tools/released/" + releasedCommit + "/lbctl")
	if !exists(path) {
		l.T.Fatalf("this scenario needs lbctl as of commit %s, which \"make scenarios\" builds from the history. "+
			"If this clone lacks that commit, run \"git fetch --unshallow\", or use a full clone", releasedCommit)
	}
	return path
}
