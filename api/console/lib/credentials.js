// Where the token is kept. A link signs the browser in; a pasted token is for one tab, so two people can sit side by side.

const KEY = "agentruntime.token";

export const credentials = {
  saved: JSON.parse(sessionStorage.getItem(KEY) ?? localStorage.getItem(KEY)),

  get token() {
    return this.saved?.token;
  },

  keepForBrowser({ id, token }) {
    this.saved = { id, token };
    sessionStorage.removeItem(KEY);
    localStorage.setItem(KEY, JSON.stringify(this.saved));
  },

  keepForTab(token) {
    this.saved = { token };
    sessionStorage.clear();
    sessionStorage.setItem(KEY, JSON.stringify(this.saved));
  },

  forget() {
    if (!sessionStorage.getItem(KEY)) localStorage.removeItem(KEY);
    sessionStorage.clear();
  },
};
